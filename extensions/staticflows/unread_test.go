package staticflows_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/extensions/staticflows"
	"github.com/l2agent/l2agent/internal/testlab"
)

func TestPortsThatWaitForTheFileSayWhatIsWrongWithIt(t *testing.T) {
	const good = "- bridge: br-int\n  each_port: true\n  flow: priority=200,in_port={ofport},tcp,tp_dst=25,actions=drop\n"
	path := filepath.Join(t.TempDir(), "flows.yaml")
	write := func(text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write(strings.ReplaceAll(good, "  ", "\t"))
	h := agenttest.Start(t, agenttest.Options{Config: "[static_flows]\npath = " + path}, staticflows.New)
	a, b := h.Plug(agenttest.Port{ID: "a"}), h.Plug(agenttest.Port{ID: "b"})
	if problems := strings.Join(h.Problems(), "\n"); !strings.Contains(problems, "port a") || !strings.Contains(problems, "not tabs") {
		t.Errorf("the problems are %q", problems)
	}
	h.Send(a, agenttest.TCP(a, b, 80)).ExpectDropped()

	write(good)
	testlab.Eventually(t, "the flows", func() bool { return len(h.Flows("static_flows")) == 2 })
	h.AwaitReady()
	h.Send(a, agenttest.TCP(a, b, 25)).ExpectDropped()
	h.Send(a, agenttest.TCP(a, b, 80)).ExpectDelivered(b)

	for i, bad := range []string{
		strings.Replace(good, "tp_dst", "tp_dts", 1), strings.Replace(good, "drop", "meter:404", 1), strings.ReplaceAll(good, "  ", "\t"),
	} {
		write(bad)
		testlab.Eventually(t, "the fault", func() bool { return len(h.Problems()) > 0 })
		late := h.Plug(agenttest.Port{ID: fmt.Sprint("late", i)})
		if problems := strings.Join(h.Problems(), "\n"); !strings.Contains(problems, "such as "+late.ID+", stay closed until extension static_flows") {
			t.Errorf("with %q the problems are %q", bad, problems)
		}
		h.Send(late, agenttest.TCP(late, b, 80)).ExpectDropped()
		h.Send(a, agenttest.TCP(a, b, 25)).ExpectDropped()
		h.Send(a, agenttest.TCP(a, b, 80)).ExpectDelivered(b)

		write(good)
		h.AwaitReady()
		h.Send(late, agenttest.TCP(late, b, 25)).ExpectDropped()
		h.Send(late, agenttest.TCP(late, b, 80)).ExpectDelivered(b)
	}
}
