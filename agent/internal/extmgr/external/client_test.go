package external_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/internal/testlab"
)

// client is a program that a test works by hand, a message at a time.
type client struct {
	t     *testing.T
	conn  net.Conn
	lines *bufio.Reader
	// requests holds those that came while it waited for an answer.
	requests []received
}

type received struct {
	ID     json.RawMessage
	Method string
	Params struct {
		Message string
		Port    struct {
			ID    string `json:"port_id"`
			VLAN  int    `json:"local_vlan"`
			Match struct{ From string }
		}
	}
	line string
}

func dial(t *testing.T, socket string) *client {
	t.Helper()
	c := &client{t: t}
	testlab.Eventually(t, "the socket", func() bool {
		var err error
		c.conn, err = net.Dial("unix", socket)
		return err == nil
	})
	t.Cleanup(func() { _ = c.conn.Close() })
	c.lines = bufio.NewReader(c.conn)
	return c
}

const hello = `{"jsonrpc":"2.0","id":0,"method":"hello","params":{"protocol":%d,"name":%q}}`

// connect says hello, and tries again while the agent has yet to see the last connection end.
func connect(t *testing.T, h *agenttest.Host, name string) (c *client) {
	t.Helper()
	testlab.Eventually(t, "the agent to accept "+name, func() bool {
		c = dial(t, h.Socket(name))
		c.send(hello, 1, name)
		return strings.Contains(c.read().line, `"result"`)
	})
	return c
}

// send ignores errors, since what the agent said before it closed is still there to be read.
func (c *client) send(format string, args ...any) { _, _ = fmt.Fprintf(c.conn, format+"\n", args...) }

func (c *client) read() (m received) {
	c.t.Helper()
	_ = c.conn.SetReadDeadline(time.Now().Add(testlab.Patience))
	line, err := c.lines.ReadString('\n')
	if err == nil {
		err = json.Unmarshal([]byte(line), &m)
	}
	if err != nil {
		c.t.Fatalf("reading from the agent: %v", err)
	}
	m.line = line
	return m
}

// expectAnswer reads on to the next response, which must have all of the parts.
func (c *client) expectAnswer(parts ...string) {
	c.t.Helper()
	m := c.read()
	for ; m.Method != ""; m = c.read() {
		c.requests = append(c.requests, m)
	}
	if testlab.CountLines(m.line, parts...) == 0 {
		c.t.Fatalf("the agent answers %s, want %q", m.line, parts)
	}
}

func (c *client) expectRequest(method string) (m received) {
	c.t.Helper()
	if len(c.requests) > 0 {
		m, c.requests = c.requests[0], c.requests[1:]
	} else {
		m = c.read()
	}
	if m.Method != method {
		c.t.Fatalf("the agent sends %s, want %s", m.line, method)
	}
	return m
}

func onBrInt(flows ...string) string {
	list, _ := json.Marshal(append([]string{}, flows...))
	return fmt.Sprintf(`"flows":{"br-int":%s}`, list)
}

func (c *client) reply(to received, result string) {
	c.send(`{"jsonrpc":"2.0","id":%s,"result":%s}`, to.ID, result)
}

// blockMail answers a handle_port.
func (c *client) blockMail(m received) {
	c.reply(m, "{"+onBrInt("priority=200,"+m.Params.Port.Match.From+",tcp,tp_dst=25,actions=drop")+"}")
}

func (c *client) setFlows(scope string, flows ...string) *client {
	c.send(`{"jsonrpc":"2.0","id":"set","method":"set_flows","params":{"scope":%q,%s}}`, scope, onBrInt(flows...))
	return c
}

// handle answers for so many ports, and returns the sync that follows them.
func (c *client) handle(ports int) received {
	c.t.Helper()
	for range ports {
		c.blockMail(c.expectRequest("handle_port"))
	}
	return c.expectRequest("sync")
}

func awaitProblem(t *testing.T, h *agenttest.Host, parts ...string) {
	t.Helper()
	testlab.Eventually(t, fmt.Sprintf("a problem with %q", parts), func() bool {
		return testlab.CountLines(strings.Join(h.Problems(), "\n"), parts...) > 0
	})
}

// expectBlocked checks that just these of some TCP ports are closed.
func expectBlocked(t *testing.T, h *agenttest.Host, from, to agenttest.Port, blocked ...uint16) {
	t.Helper()
	var got []uint16
	for _, port := range []uint16{23, 25, 69, 80} {
		if h.Send(from, agenttest.TCP(from, to, port)).At(to) == nil {
			got = append(got, port)
		}
	}
	if fmt.Sprint(got) != fmt.Sprint(blocked) {
		t.Fatalf("from %s, ports %v are blocked, want %v; the problems are %q", from.ID, got, blocked, h.Problems())
	}
}
