package limits_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

const slowClients = 800

// send connects and writes as much of text as the agent takes.
func (h host) send(socket, text string) net.Conn {
	h.t.Helper()
	var conn net.Conn
	testlab.Eventually(h.t, socket, func() bool {
		var err error
		conn, err = net.Dial("unix", socket)
		return err == nil
	})
	h.t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(2 * testlab.Patience))
	_, _ = io.WriteString(conn, text)
	return conn
}

// expectLine reads up to a line with this text.
func (h host) expectLine(conn net.Conn, what, want string) {
	h.t.Helper()
	var got string
	for lines := bufio.NewScanner(conn); !strings.Contains(got, want); got += lines.Text() + "\n" {
		if !lines.Scan() {
			h.t.Fatalf("%s is answered with %.1000q and then %v, want %q", what, got, lines.Err(), want)
		}
	}
	h.expectWell(what)
}

func TestControlSocket(t *testing.T) {
	h := startHost(t, refusalCap, options)
	post := func(body string) string {
		return fmt.Sprintf("POST /v1/trace HTTP/1.1\r\nHost: agent\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
	}
	const query = `{"from":"a","to":"b","protocol":"tcp","port":80}`
	for _, c := range []badFile{
		{"a huge query", post(`{"from":"` + strings.Repeat("x", 64*mib)), "limit of 16 KiB"},
		{"a deep query", post(strings.Repeat("[", 16<<10)), "limit of 10000 levels"},
		{"a huge header", "GET /v1/status HTTP/1.1\r\nHost: " + strings.Repeat("x", 64*mib), "431 Request Header Fields Too Large"},
		{"the largest query", post(strings.Repeat(" ", 16<<10-len(query)) + query), "200 OK"},
	} {
		h.expectLine(h.send(h.Socket(), c.content), c.name, c.want)
	}

	unfinished := "GET /v1/status HTTP/1.1\r\nHost: agent\r\nX: " + strings.Repeat("x", 15<<10)
	first := h.send(h.Socket(), unfinished)
	for range slowClients {
		h.send(h.Socket(), unfinished)
	}
	h.expectLine(first, "the first of many slow clients", "limit of 256 connections")
	h.expectLine(h.send(h.Socket(), post(query)), "a query among slow clients", "200 OK")
}

func TestExtensionSocket(t *testing.T) {
	h := newHost(t, refusalCap, "[agent]\nextensions = static_flows, outside\nexternal_extensions = outside\noptional_extensions = outside\n")
	h.Agent.Start() // It cannot sync while the extension's program is away.
	h.AwaitStatus("the first pass", func(s control.Status) bool { return s.Passes > 0 })
	h.PlugGuests(a, b)
	h.AwaitActive(a.Name, b.Name)
	testlab.Eventually(t, "the static flow", func() bool { return strings.Contains(h.Flows("br-int"), "tp_dst=25") })

	socket := h.Path("extensions/outside.sock")
	const hello = `{"jsonrpc":"2.0","id":"h","method":"hello","params":{"protocol":1,"name":"outside"}}` + "\n"
	setFlow := func(flow string) string {
		return `{"jsonrpc":"2.0","id":"s","method":"set_flows","params":{"scope":"s","flows":{"br-int":["` + flow + `"]}}}` + "\n"
	}
	largest := setFlow("priority=200,tcp,tp_dst=26,actions=drop")
	for i, c := range []badFile{
		{"a huge message", strings.Repeat("x", 64*mib), "may take 1048576 bytes"},
		{"a deep message", strings.Repeat("[", mib/4) + strings.Repeat("]", mib/4) + "\n", `"code":-32700`},
		{"deep actions", setFlow("actions=" + strings.Repeat("clone(", 50_000) + strings.Repeat(")", 50_000)), "more than 32 deep"},
		{"the largest message", strings.Repeat(" ", mib-len(largest)) + largest, `"id":"s","result"`},
	} {
		conn := h.send(socket, hello+c.content)
		h.expectLine(conn, c.name, c.want)
		conn.Close()
		testlab.Eventually(t, "the agent to see the end", func() bool { return strings.Count(h.Agent.Log(), "program has gone") > i })
	}

	h.expectLine(h.send(socket, hello), "a hello", `"id":"h","result"`)
	var last net.Conn
	for range slowClients {
		last = h.send(socket, hello[:20])
	}
	h.expectLine(last, "the last of many slow clients", "is connected as outside")
	if !strings.Contains(h.Flows("br-int"), "tp_dst=26") {
		t.Error("the extension's last good flow has gone")
	}
}
