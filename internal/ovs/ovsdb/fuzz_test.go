package ovsdb

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/testlab"
)

const fuzzSchema = `{"tables":{"T":{"columns":{"name":{"type":"string"},"up":{"type":{"key":"boolean","min":0}},
"refs":{"type":{"key":{"type":"uuid"},"min":0,"max":"unlimited"}},"ids":{"type":{"key":"string","value":"string","min":0,"max":9}}}}}}`

var fuzzColumns = []string{"name", "up", "refs", "ids"}

func layoutOf(s schema) *layout {
	l := &layout{table: "T"}
	for _, name := range fuzzColumns {
		if t, ok := s.column("T", name); ok {
			l.add(name, t)
		}
	}
	return l
}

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
		reported := set.Of[string]()
		s := &session{layouts: map[string]*layout{"T": layoutOf(found)}, Client: New(Options{OnUpdate: func(u Update) {
			for _, c := range u.Changes {
				reported.Add(c.Row().UUID)
				if c.New == nil {
					delete(reported, c.Old.UUID)
				}
			}
		}})}
		s.conn = newConn(t.Context(), nil, ConnOptions{})
		s.conn.pending["1"] = &call{func(in *json.Decoder) error { return s.load(in, found, 0) }, make(chan error, 1)}
		s.conn.pending["2"] = &call{readLock(s.setLocked), make(chan error, 1)}
		s.conn.monitors = map[string]decode{"db": s.apply, serverDatabase: s.readMember}
		s.conn.onLock = s.setLocked
		in := newDecoder(bytes.NewReader(stream))
		var err error
		for err == nil {
			err = s.conn.receive(in)
		}
		s.conn.Close()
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
				if all := r.Set(name); r.Empty(name) != (len(all) == 0) || slices.Index(all, r.Text(name)) > 0 {
					t.Errorf("%s reads as %q, and as %q", name, all, r.Text(name))
				}
			}
		}
	})
}
