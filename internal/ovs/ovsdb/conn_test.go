package ovsdb_test

import (
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// scripted follows a server that does what ovsdb-server cannot be made to. It writes each result before its
// id. contents gives the index in the cluster's log, and the first contents.
func scripted(t *testing.T, contents func() (int64, string)) (f *follower, hangUp func()) {
	path := filepath.Join(testlab.TempDir(t), "db.sock")
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	var current atomic.Pointer[net.Conn]
	t.Cleanup(func() { listener.Close(); serving.Wait() })
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			current.Store(&conn)
			var request struct {
				ID     int
				Method string
				Params []json.RawMessage
			}
			for in := json.NewDecoder(conn); in.Decode(&request) == nil; {
				index, result := contents()
				switch {
				case request.Method == "get_schema":
					result = `{"tables":{"T":{"columns":{"name":{"type":"string"}}}}}`
				case request.Method == "transact":
					result = "[]"
				case string(request.Params[0]) == `"_Server"`:
					result = fmt.Sprintf(`{"Database":{"u":{"initial":{"connected":true,"cid":"c","index":%d}}}}`, index)
				}
				fmt.Fprintf(conn, `{"result":%s,"error":null,"id":%d}`, result, request.ID)
			}
			conn.Close()
		}
	})
	f = newFollower(t, &cloudlab.Database{Name: "D"}, ovsdb.Options{Endpoints: []string{"unix:" + path}})
	f.Watch("T", ovsdb.Where{}, "name")
	return f.launch(), func() { (*current.Load()).Close() }
}

func (f *follower) awaitReason(reason string) {
	f.t.Helper()
	f.await(reason, func() bool { err := f.State().Err; return err != nil && strings.Contains(err.Error(), reason) })
}

func TestAMemberThatIsBehindIsPassedOver(t *testing.T) {
	t.Parallel()
	var index atomic.Int64
	index.Store(7)
	f, hangUp := scripted(t, func() (int64, string) {
		n := index.Load()
		return n, fmt.Sprintf(`{"T":{"u%d":{"initial":{"name":"at%[1]d"}}}}`, n)
	})
	f.expect("+at7")
	index.Store(6)
	hangUp()
	f.awaitReason("behind")
	index.Store(8)
	f.expect("+at8 -at7")
}

func TestBadContentsEndTheConnection(t *testing.T) {
	t.Parallel()
	for contents, reason := range map[string]string{
		`HTTP/1.1 400`:              "invalid character",
		`[]`:                        "does not speak OVSDB",
		`{"T":{"u":{"modify":{}}}}`: "never sent",
		`{"T":{"u":{"initial":{"name":["map",[1]]}}}}`: "no OVSDB value",
	} {
		f, _ := scripted(t, func() (int64, string) { return 1, contents })
		f.awaitReason(reason)
		if f.State().Loaded {
			t.Errorf("%s was loaded", contents)
		}
		f.stop()
	}
}
