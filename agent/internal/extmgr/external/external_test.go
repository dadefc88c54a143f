package external_test

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/agent/internal/extmgr/external"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/testlab"
)

const (
	noTelnet = "priority=200,tcp,tp_dst=23,actions=drop"
	noTFTP   = "priority=200,tcp,tp_dst=69,actions=drop"
)

func start(t *testing.T, config string, names ...string) (h *agenttest.Host, a, b agenttest.Port) {
	t.Helper()
	t.Parallel()
	h = agenttest.Start(t, agenttest.Options{Config: config, External: names, Ports: []agenttest.Port{{ID: "a"}, {ID: "b"}}})
	return h, h.Port("a"), h.Port("b")
}

func TestOldFlowsStayUntilTheNewProgramHasSynced(t *testing.T) {
	for _, restart := range []bool{false, true} {
		t.Run(fmt.Sprint("agent restarts: ", restart), func(t *testing.T) {
			h, a, b := start(t, "optional_extensions = x", "x")
			expectBlocked(t, h, a, b)
			old := connect(t, h, "x")
			old.setFlows("old", noTelnet).expectAnswer(`"result"`)
			old.reply(old.handle(2), "null")
			h.AwaitReady()
			expectBlocked(t, h, a, b, 23, 25)

			_ = old.conn.Close()
			awaitProblem(t, h, "extension x", "waiting for its program", h.Socket("x"))
			if restart {
				h.Restart()
			} else {
				h.RestartSwitch()
			}
			expectBlocked(t, h, a, b, 23, 25)
			// Ports come and go without it, and take their flows along.
			c := h.Plug(agenttest.Port{ID: "c"})
			h.Unplug(b)
			expectBlocked(t, h, c, a, 23)
			if flows := h.Flows("x"); len(flows) != 2 {
				t.Errorf("the flows are %q, want those of a and of the scope", flows)
			}

			fresh := connect(t, h, "x")
			fresh.setFlows("new", noTFTP).expectAnswer(`"result"`)
			sync := fresh.handle(2)
			expectBlocked(t, h, c, a, 23, 25, 69)
			fresh.reply(sync, "{}")
			h.AwaitReady()
			expectBlocked(t, h, c, a, 25, 69)

			fresh.send(`{"jsonrpc":"2.0","method":"resync"}`)
			for range 2 {
				fresh.reply(fresh.expectRequest("handle_port"), `{"flows":{}}`)
			}
			h.Settle()
			expectBlocked(t, h, c, a, 69)
			if log := h.Log(); strings.Contains(log, "extension failed") {
				t.Errorf("an absence is logged as failures:\n%s", log)
			}
		})
	}
}

func TestAProgramThatIsAwayKeepsNewPortsClosed(t *testing.T) {
	h, a, b := start(t, "", "x")
	expectBlocked(t, h, a, b, 23, 25, 69, 80)
	c := connect(t, h, "x")
	c.reply(c.handle(2), "null")
	h.AwaitReady()
	expectBlocked(t, h, h.Plug(a), h.Plug(b), 25)

	_ = c.conn.Close()
	awaitProblem(t, h, "waiting for its program")
	expectBlocked(t, h, h.Plug(agenttest.Port{ID: "late"}), b, 23, 25, 69, 80)
	awaitProblem(t, h, "such as late, stay closed until extension x")
	expectBlocked(t, h, a, b, 25)
}

func TestAProgramMaySayThatItOnlyAddsAService(t *testing.T) {
	for config, blocked := range map[string][]uint16{"": nil, "required_extensions = x": {23, 25, 69, 80}} {
		t.Run(config, func(t *testing.T) {
			h, _, b := start(t, config, "x")
			c := dial(t, h.Socket("x"))
			c.send(`{"jsonrpc":"2.0","id":0,"method":"hello","params":{"protocol":1,"name":"x","service_only":true}}`)
			c.expectAnswer(`"result"`)
			c.reply(c.handle(2), "null")
			h.AwaitReady()
			_ = c.conn.Close()
			awaitProblem(t, h, "waiting for its program")
			expectBlocked(t, h, h.Plug(agenttest.Port{ID: "late"}), h.Plug(b), blocked...)
		})
	}
}

func TestHelloDeclaresABypassForItsConnection(t *testing.T) {
	h, a, b := start(t, "[securitygroup]\nfirewall_driver = openvswitch", "x")
	const bypass = "priority=200,tcp,tp_dst=80,actions=normal"
	c := dial(t, h.Socket("x"))
	c.send(`{"jsonrpc":"2.0","id":0,"method":"hello","params":{"protocol":1,"name":"x","bypasses_filters":true}}`)
	c.expectAnswer(`"result"`)
	c.reply(c.handle(2), "null")
	h.AwaitReady()
	c.setFlows("s", bypass).expectAnswer(`"result"`)
	expectBlocked(t, h, a, b, 23, 25, 69)

	_ = c.conn.Close()
	c = connect(t, h, "x")
	c.reply(c.handle(2), "null")
	h.AwaitReady()
	c.setFlows("s", bypass).expectAnswer(`"code":4`, "bypasses_filters", "in hello")
	testlab.Eventually(t, "the old program's flow to go", func() bool { return len(h.Flows("x")) == 2 })
	expectBlocked(t, h, b, a, 23, 25, 69, 80)
}

func TestWhoMayConnect(t *testing.T) {
	h, _, _ := start(t, fmt.Sprintf("[theirs]\nuser = %d", os.Geteuid()+1), "x", "theirs")
	try := func(socket, line string, parts ...string) {
		t.Helper()
		c := dial(t, h.Socket(socket))
		c.send("%s", line)
		c.expectAnswer(parts...)
		if rest, _ := io.ReadAll(c.lines); len(rest) > 0 {
			t.Errorf("after refusing, the agent sends %s", rest)
		}
	}
	try("theirs", fmt.Sprintf(hello, 1, "theirs"), `"code":1`, "[theirs] user")
	try("x", fmt.Sprintf(hello, 1, "theirs"), `"code":1`, "this is the socket of x")
	try("x", fmt.Sprintf(hello, 1, "unlisted"), `"code":1`, "external_extensions")
	try("x", fmt.Sprintf(hello, 2, "x"), `"code":2`, "speaks protocol 1")
	try("x", `{"jsonrpc":"2.0","id":1,"method":"resync"}`, "must be the request hello")
	first := connect(t, h, "x")
	try("x", fmt.Sprintf(hello, 1, "x"), `"code":3`, fmt.Sprint("process ", os.Getpid()))
	first.setFlows("s", noTelnet).expectAnswer(`"result"`)
	if info, err := os.Stat(h.Socket("x")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v: %v", info, err)
	}
}

func TestRefusedFlowsChangeNothing(t *testing.T) {
	h, a, b := start(t, "[x]\nmax_flows = 4", "first", "x")
	first, c := connect(t, h, "first"), connect(t, h, "x")
	first.reply(first.handle(2), "null")
	first.setFlows("s", noTFTP).expectAnswer(`"result"`)
	for range 2 {
		c.reply(c.expectRequest("handle_port"), `{"flows":{}}`)
	}
	c.reply(c.expectRequest("sync"), "null")
	c.setFlows("s", noTelnet).expectAnswer(`"result"`)

	for flow, want := range map[string]string{
		"cookie=0x4c32000100000000,actions=drop":               "another owner",
		"actions=learn(table=200,cookie=0x1,NXM_OF_ETH_SRC[])": "another owner",
		"actions=group:" + fmt.Sprint(uint32(0xc0100000)):      "not one of this owner's",
		"actions=meter:7":        "refused",
		"table=113,actions=drop": "table 113 (fw-verdict) belongs to another owner",
		"actions=normal":         "bypasses_filters",
		"tp_dst=80,actions=drop": "flow 2 of 2",
		"actions=note:" + strings.Repeat("00.", 1000) + "00,resubmit(,200)": "raise its max_flows",
	} {
		c.setFlows("s", "priority=200,tcp,tp_dst=80,actions=drop", flow).expectAnswer(`"error"`, want)
	}
	c.setFlows("more", slices.Repeat([]string{"table=200,actions=drop"}, 4)...).expectAnswer(`"code":5`, "5 flows")
	c.setFlows("").expectAnswer(`"code":-32602`)
	for params, want := range map[string]string{
		`{"scope":"s"}`: "is missing", `{"scope":"s","flow":{}}`: "unknown field", `{"scope":"s","flows":{"br-ex":[]}}`: "no bridge", `[]`: "-32602",
	} {
		c.send(`{"jsonrpc":"2.0","id":1,"method":"set_flows","params":%s}`, params)
		c.expectAnswer(want)
	}
	c.send(`{"jsonrpc":"2.0","id":1,"method":"delete_flows"}`)
	c.expectAnswer(`"code":-32601`)

	// Neither a scope of the same name nor a flow with the same key touches another owner's.
	c.setFlows("t", "priority=200,tcp,tp_dst=69,actions=set_queue:1").expectAnswer(`"result"`)
	if m := c.expectRequest("problem"); !strings.Contains(m.Params.Message, "first has a flow") {
		t.Errorf("the conflict is told as %s", m.line)
	}
	expectBlocked(t, h, a, b, 23, 25, 69)
}

func TestFailedPortKeepsItsFlowsAndIsTriedAgain(t *testing.T) {
	h, a, b := start(t, "", "x")
	c := connect(t, h, "x")
	c.reply(c.handle(2), "null")
	h.AwaitReady()
	c.send(`{"jsonrpc":"2.0","method":"resync"}`)
	c.send(`{"jsonrpc":"2.0","id":%s,"error":{"code":7,"message":"two\nlines"}}`, c.expectRequest("handle_port").ID)
	c.blockMail(c.expectRequest("handle_port"))
	awaitProblem(t, h, "port a", `"two\nlines"`)
	c.reply(c.expectRequest("handle_port"), "null")
	if m := c.expectRequest("problem"); !strings.Contains(m.Params.Message, `"flows" is missing`) {
		t.Errorf("the mistake is told as %s", m.line)
	}
	expectBlocked(t, h, a, b, 25)
	c.reply(c.expectRequest("handle_port"), `{"flows":{}}`)
	h.AwaitReady()
	expectBlocked(t, h, a, b)
}

func TestWildProgramHarmsNobody(t *testing.T) {
	h, a, b := start(t, "optional_extensions = x\nextension_timeout = 0.3", "x")
	c := connect(t, h, "x")
	c.reply(c.handle(2), "null")
	h.AwaitReady()
	_ = c.conn.Close()

	for line, want := range map[string]string{
		"\x00\x01":                 "not JSON",
		strings.Repeat("x", 2<<20): "a message may take",
		`{"jsonrpc":"2.0","id":99,"result":{"flows":{}}}`: "not waiting for an answer",
	} {
		c = connect(t, h, "x")
		c.send("%s", line)
		c.expectAnswer(want)
	}

	// It asks without end, and neither reads nor answers.
	c = connect(t, h, "x")
	dropped := make(chan struct{})
	go func() {
		defer close(dropped)
		for err := error(nil); err == nil; {
			_, err = fmt.Fprintln(c.conn, `{"jsonrpc":"2.0","id":1,"method":"none_such"}`)
		}
	}()
	late := h.Plug(agenttest.Port{ID: "late"})
	expectBlocked(t, h, late, b)
	testlab.Eventually(t, "the program to be dropped", func() bool {
		log := h.Log()
		return testlab.CountLines(log, "has gone", "not answered")+testlab.CountLines(log, "has gone", "does not read") > 0
	})
	<-dropped
	expectBlocked(t, h, a, b, 25)

	c = connect(t, h, "x")
	c.reply(c.handle(3), "null")
	h.AwaitReady()
	expectBlocked(t, h, late, b, 25)
}

func TestDryRunOpensNoSocket(t *testing.T) {
	cfg := &config.Config{DryRun: true, StatePath: t.TempDir()}
	err := external.New("x", cfg).Run(t.Context())
	if made, _ := os.ReadDir(cfg.StatePath); err != nil || len(made) > 0 {
		t.Errorf("it made %v: %v", made, err)
	}
}

func TestSilentConnectionGivesUpItsPlace(t *testing.T) {
	t.Parallel()
	h := agenttest.Start(t, agenttest.Options{Config: "extension_timeout = 0.2", External: []string{"x"}})
	dial(t, h.Socket("x")).expectAnswer("no hello within 3s")
	c := connect(t, h, "x")
	c.reply(c.handle(0), "null")
	h.AwaitReady()
}
