package unixctl_test

import (
	"bufio"
	"encoding/json"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/l2agent/l2agent/internal/ovs/unixctl"
	"github.com/l2agent/l2agent/internal/testlab"
)

func FuzzReply(f *testing.F) {
	f.Add([]byte(`{"id":0,"result":"br-int\n","error":null}`))
	f.Add([]byte(`{"id":0,"result":null,"error":"no such command\n"}`))
	socket := filepath.Join(testlab.TempDir(f), "daemon.ctl")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		f.Fatal(err)
	}
	defer listener.Close()
	f.Fuzz(func(t *testing.T, reply []byte) {
		testlab.BoundAllocations(t, len(reply))
		var serving sync.WaitGroup
		defer serving.Wait()
		serving.Go(func() {
			if conn, err := listener.Accept(); err == nil {
				_, _ = bufio.NewReader(conn).ReadString('\n')
				_, _ = conn.Write(reply)
				conn.Close()
			}
		})
		result, err := unixctl.Call(t.Context(), socket, "version")
		if err != nil && (result != "" || !strings.HasPrefix(err.Error(), "ovs-appctl version: ")) {
			t.Errorf("got %q, and %v", result, err)
		}
		var whole struct{ Error *string }
		if json.Unmarshal(reply, &whole) == nil && whole.Error != nil && err == nil {
			t.Errorf("the refusal %q passed for success", *whole.Error)
		}
	})
}
