package openflow

import (
	"errors"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

func expectFlowCount(t *testing.T, sw *testlab.Switch, want int) {
	t.Helper()
	if flows := sw.Ofctl("dump-flows", "br0"); strings.Count(flows, "priority=7") != want {
		t.Fatalf("want %d flows, and the bridge has %s", want, flows)
	}
}

func TestOtherCommitsPassAnOpenBundle(t *testing.T) {
	sw, c := dialBridge(t, Handlers{})
	b := c.NewBundle()
	defer b.Close()
	must(t, b.Add(t.Context(), []FlowMod{{Priority: 70}, {Priority: 71}}))
	must(t, c.Commit(t.Context(), []FlowMod{{Priority: 72}, {Priority: 73}}))
	must(t, b.Add(t.Context(), []FlowMod{{Priority: 74}}))
	must(t, b.Sync(t.Context()))
	expectFlowCount(t, sw, 2)
	must(t, b.Commit(t.Context()))
	expectFlowCount(t, sw, 5)
}

func TestBundleWithRefusedModAppliesNothing(t *testing.T) {
	const toMissingGroup = "\x00\x04\x00\x10\x00\x00\x00\x00" + "\x00\x16\x00\x08\x00\x00\x00\x09"
	sw, c := dialBridge(t, Handlers{})
	for when, bad := range map[string]FlowMod{
		"as it is added": {Match: "\x80\x00\xfe\x01\x00"},
		"at the commit":  {Instructions: toMissingGroup},
	} {
		b := c.NewBundle()
		must(t, b.Add(t.Context(), []FlowMod{{Priority: 70}, bad}))
		if err := b.Commit(t.Context()); !errors.Is(err, ErrNotApplied) {
			t.Errorf("a mod that is refused %s gives %v", when, err)
		}
		b.Close()
		expectFlowCount(t, sw, 0)
	}
}

func TestExpiredBundleAppliesNothing(t *testing.T) {
	sw, c := dialBridge(t, Handlers{})
	sw.Vsctl("set", "Open_vSwitch", ".", "other_config:bundle-idle-timeout=1")
	b := c.NewBundle()
	defer b.Close()
	must(t, b.Add(t.Context(), []FlowMod{{Priority: 70}}))
	testlab.Eventually(t, "the switch to drop the bundle", func() bool {
		must(t, c.Ping(t.Context()))
		return len(b.refusals()) > 0
	})
	_ = b.Add(t.Context(), []FlowMod{{Priority: 71}}) // Commit has to fail even if this is overlooked.
	if err := b.Commit(t.Context()); !errors.Is(err, ErrNotApplied) {
		t.Errorf("Commit gives %v", err)
	}
	expectFlowCount(t, sw, 0)
}
