package flow

import (
	"context"
	"encoding/hex"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/testlab"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line overrides these
	_ = flag.Set("rapid.nofailfile", "true")
	flag.Parse()
	if testing.Short() {
		// rapid then runs a fifth of them, and some tests need a hundred to meet every kind of case.
		_ = flag.Set("rapid.checks", "500")
	}
	os.Exit(m.Run())
}

// rig is a real bridge that has group 1 and meter 1, and a connection to it.
type rig struct {
	*testlab.Switch
	ctx  context.Context
	conn *openflow.Conn
}

func newRig(t *testing.T) rig {
	sw := testlab.StartSwitch(t)
	sw.AddBridge("br0")
	sw.Ofctl("add-group", "br0", "group_id=1,type=all,bucket=output:1")
	sw.Ofctl("add-meter", "br0", "meter=1,pktps,band=type=drop,rate=100")
	conn, err := openflow.Dial(t.Context(), sw.MgmtSocket("br0"), openflow.Handlers{})
	must(t, err, "dial")
	t.Cleanup(func() { _ = conn.Close() })
	return rig{sw, t.Context(), conn}
}

func must(t rapid.TB, err error, what string) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

// replace makes mods the bridge's only flows.
func (r rig) replace(mods ...openflow.FlowMod) error {
	return r.conn.Commit(r.ctx, append([]openflow.FlowMod{{Command: openflow.Delete, Table: openflow.AllTables}}, mods...))
}

// replaceByOfctl is replace through ovs-ofctl, speaking the given version.
func (r rig) replaceByOfctl(t rapid.TB, version string, lines ...string) error {
	must(t, r.replace(), "wipe")
	file := filepath.Join(r.Dir, "flows")
	must(t, os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o600), file)
	_, err := r.Run("ovs-ofctl", "-O", version, "--no-names", "add-flows", "br0", file)
	return err
}

// dump returns the bridge's flows, as they came and decoded.
func (r rig) dump(t rapid.TB) (raw []openflow.FlowMod, flows []Flow) {
	t.Helper()
	must(t, r.conn.Dump(r.ctx, openflow.Filter{}, func(d openflow.Flow) {
		raw = append(raw, openflow.FlowMod{
			Table: d.Table, Priority: d.Priority, Cookie: d.Cookie, IdleTimeout: d.IdleTimeout, HardTimeout: d.HardTimeout,
			Match: string(d.Match), Instructions: string(d.Instructions),
		})
	}), "dump")
	for _, d := range raw {
		f := Flow{Table: Table(d.Table), Priority: d.Priority, Cookie: Cookie(d.Cookie), IdleTimeout: d.IdleTimeout, HardTimeout: d.HardTimeout}
		must(t, f.Match.UnmarshalBinary([]byte(d.Match)), "decode match")
		must(t, f.Actions.UnmarshalBinary([]byte(d.Instructions)), "decode actions")
		flows = append(flows, f)
	}
	return raw, flows
}

// only returns the bridge's one flow.
func (r rig) only(t rapid.TB) (openflow.FlowMod, Flow) {
	t.Helper()
	raw, flows := r.dump(t)
	if len(raw) != 1 {
		t.Fatalf("the bridge has %d flows, want 1: %v", len(raw), flows)
	}
	return raw[0], flows[0]
}

// agree checks that f, which text parsed to, is dumped as it was sent, and is what ovs-ofctl makes of text.
func (r rig) agree(t rapid.TB, f Flow, text string) {
	t.Helper()
	want := wire(t, f)
	must(t, r.replace(want), text)
	if raw, got := r.only(t); raw != want || wire(t, got) != want {
		t.Fatalf("sent %s\ngot  %s\n%x\n%x", f, got, want, raw)
	}
	must(t, r.replaceByOfctl(t, "OpenFlow14", text), text)
	if _, got := r.only(t); wire(t, got) != want {
		t.Fatalf("%s\nis to us     %s\nto ovs-ofctl %s", text, f, got)
	}
}

func wire(t rapid.TB, f Flow) openflow.FlowMod {
	t.Helper()
	m, err1 := f.Match.AppendBinary(nil)
	a, err2 := f.Actions.AppendBinary(nil)
	if err1 != nil || err2 != nil {
		t.Fatalf("%s: %v, %v", f, err1, err2)
	}
	return openflow.FlowMod{
		Table: uint8(f.Table), Priority: f.Priority, Cookie: uint64(f.Cookie), IdleTimeout: f.IdleTimeout, HardTimeout: f.HardTimeout,
		Match: string(m), Instructions: string(a),
	}
}

func mustParse(t rapid.TB, text string) Flow {
	t.Helper()
	f, err := Parse(text)
	must(t, err, clip(text))
	return f
}

// unhex reads hexadecimal with spaces in it.
func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.Join(strings.Fields(s), ""))
	if err != nil {
		panic(err)
	}
	return b
}

func wantError(t *testing.T, what string, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("%s: got %v, want an error with %q", clip(what), err, part)
	}
}
