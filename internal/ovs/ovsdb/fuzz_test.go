package ovsdb

import (
	"bytes"
	"context"
	"encoding/json"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
)

const fuzzSchema = `{"tables":{"T":{"columns":{"name":{"type":"string"},"up":{"type":{"key":"boolean","min":0}},
"refs":{"type":{"key":{"type":"uuid"},"min":0,"max":"unlimited"}},"ids":{"type":{"key":"string","value":"string","min":0,"max":9}}}}}}`

var fuzzColumns = []string{"name", "up", "refs", "ids"}

func layoutOf(s schema) *layout {
	l := &layout{}
	for _, name := range fuzzColumns {
		if t, ok := s.column("T", name); ok {
			l.columns, l.types = append(l.columns, name), append(l.types, t)
		}
	}
	return l
}

// deaf is a socket that takes all that is written.
type deaf struct{ net.Conn }

func (deaf) Write(p []byte) (int, error)      { return len(p), nil }
func (deaf) SetWriteDeadline(time.Time) error { return nil }

// FuzzSession holds that the changes reported add up to the rows held, whatever the server sends.
func FuzzSession(f *testing.F) {
	const first = `{"id":1,"result":{"T":{"a":{"initial":{"name":"x","ids":["map",[["k","v"]]]}}}},"error":null}`
	f.Add([]byte(first + `{"id":null,"method":"update2","params":["db",{"T":{"a":{"modify":{"ids":["map",[["k","w"]]]}},"b":{"insert":{"up":true}}}}]}`))
	f.Add([]byte(first + `{"params":["db",{"T":{"a":{"delete":null}}}],"method":"update2"}{"id":2,"result":{"locked":true}}{"method":"stolen","params":[]}`))
	f.Add([]byte(`{"id":"e","method":"echo","params":[]}{"id":1,"result":null,"error":{"error":"no","details":"why"}}`))
	f.Add([]byte(`{"method":"update2","params":["_Server",{"Database":{"u":{"initial":{"connected":true,"index":3}}}}]}`))
	var found schema
	if err := json.Unmarshal([]byte(fuzzSchema), &found); err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		testlab.BoundAllocations(t, len(stream))
		reported := map[string]bool{}
		s := &session{layouts: map[string]*layout{"T": layoutOf(found)}, Client: New(Options{OnUpdate: func(u Update) {
			for _, c := range u.Changes {
				reported[c.Row().UUID] = true
				if c.New == nil {
					delete(reported, c.Old.UUID)
				}
			}
		}})}
		s.conn = &conn{socket: deaf{}, notification: s.notification, pending: map[string]*call{
			"1": {func(in *json.Decoder) error { return s.load(in, found, 0) }, make(chan error, 1)},
			"2": {s.readLock, make(chan error, 1)},
		}}
		s.conn.ctx, s.conn.fail = context.WithCancelCause(t.Context())
		in := newDecoder(bytes.NewReader(stream))
		var err error
		for err == nil {
			err = s.conn.receive(in)
		}
		_ = s.conn.close(err)
		if len(reported) != len(s.rows["T"]) {
			t.Errorf("%v are reported, and %v held", reported, s.rows["T"])
		}
	})
}

func FuzzRow(f *testing.F) {
	f.Add(fuzzSchema, `{"name":"x","up":["set",[]],"refs":["uuid","a55c8d85-2071-4452-92cb-95d15c29bde7"],"ids":["map",[["b",1],["a",""]]]}`)
	f.Fuzz(func(t *testing.T, schemaText, rowText string) {
		testlab.BoundAllocations(t, len(schemaText)+len(rowText))
		var found schema
		var columns wireRow
		if json.Unmarshal([]byte(schemaText), &found) != nil || newDecoder(strings.NewReader(rowText)).Decode(&columns) != nil {
			return
		}
		l := layoutOf(found)
		row, err := l.build("u", nil, columns)
		if err != nil {
			return
		}
		changed, err := l.build("u", row, columns)
		if err != nil {
			t.Fatalf("good as a row, but not as a difference: %v", err)
		}
		for _, r := range []*Row{row, changed} {
			for _, name := range fuzzColumns {
				_, _, _ = r.Int(name), r.Map(name), r.Key(name, "a")
				if set := r.Set(name); r.Empty(name) != (len(set) == 0) || slices.Index(set, r.Text(name)) > 0 {
					t.Errorf("%s reads as %q, and as %q", name, set, r.Text(name))
				}
			}
		}
	})
}
