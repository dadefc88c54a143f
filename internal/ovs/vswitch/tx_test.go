package vswitch_test

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/testlab"
)

// write commits, and checks that the same requests then need no write.
func write(t testing.TB, s *running, fill func(*vswitch.Tx)) int {
	t.Helper()
	tx := s.Begin()
	fill(tx)
	cfg, err := tx.Commit(patient(t))
	if err != nil {
		t.Fatal(err)
	}
	again := s.Begin()
	fill(again)
	if !again.Empty() {
		t.Error("the same requests would be written again")
	}
	return cfg
}

// commit is write, and a wait for the switch.
func commit(t testing.TB, s *running, fill func(*vswitch.Tx)) {
	t.Helper()
	if err := s.AwaitApplied(patient(t), write(t, s, fill)); err != nil {
		t.Fatal(err)
	}
}

func patchPort(bridge, name, peer string) vswitch.PortSpec {
	return vswitch.PortSpec{Bridge: bridge, Name: name, Type: "patch", Options: map[string]string{"peer": peer}}
}

func TestCreateBridgeInOneTransaction(t *testing.T) {
	sw, s := setUp(t)
	before := s.System().CurCfg
	commit(t, s, func(tx *vswitch.Tx) {
		tx.EnsureBridge(vswitch.BridgeSpec{
			Name: "br1", Create: true, DatapathType: "system", Protocols: []string{"OpenFlow14", "OpenFlow10"},
			Controller: "unix:br1.nobody", InactivityProbe: 10 * time.Second, McastSnooping: new(true),
			OtherConfig: map[string]string{"mac-table-size": "50000"},
		})
		tx.SetBridgeExternalID("br1", `odd "key"`, "é\n,=")
		tx.EnsurePort(patchPort("br1", "one", "two"))
		tx.EnsurePort(patchPort("br1", "one", "two"))
		tx.EnsurePort(patchPort("br0", "two", "one"))
	})
	equal(t, "cur_cfg", s.System().CurCfg, before+1)
	b, _ := s.Bridge("br1")
	equal(t, "bridge", b, vswitch.Bridge{
		UUID: sw.Vsctl("get", "Bridge", "br1", "_uuid"), Name: "br1", FailMode: "secure", DatapathType: "system",
		DatapathID: strings.Trim(sw.Vsctl("get", "Bridge", "br1", "datapath_id"), `"`),
		Protocols:  []string{"OpenFlow10", "OpenFlow14"}, Controllers: []string{"unix:br1.nobody"}, McastSnooping: true,
		ExternalIDs: map[string]string{`odd "key"`: "é\n,="},
		OtherConfig: map[string]string{"mac-table-size": "50000", "disable-in-band": "true"},
	})
	equal(t, "controller", sw.Vsctl("get", "Controller", "br1", "connection_mode", "inactivity_probe"), "out-of-band\n10000")
	equal(t, "flows", sw.Ofctl("--no-stats", "dump-flows", "br1"), "")
	equal(t, "own port", port(t, s, "br1").OFPort, 65534)
	equal(t, "patch port", port(t, s, "one").OFPort, sw.OFPort("one"))
}

func TestInactivityProbeFollowsTheOption(t *testing.T) {
	sw, s := setUp(t)
	spec := vswitch.BridgeSpec{Name: "br1", Create: true, Controller: "unix:br1.nobody"}
	commit(t, s, func(tx *vswitch.Tx) { tx.EnsureBridge(spec) })
	equal(t, "no probes", sw.Vsctl("get", "Controller", "br1", "inactivity_probe"), "0")
	sw.Ofctl("add-flow", "br1", "actions=drop")
	spec.InactivityProbe = 7 * time.Second
	commit(t, s, func(tx *vswitch.Tx) { tx.EnsureBridge(spec) })
	equal(t, "probes", sw.Vsctl("get", "Controller", "br1", "inactivity_probe"), "7000")
	equal(t, "flows", sw.Flows("br1"), "actions=drop")
}

func TestEnsureBridgeKeepsFlows(t *testing.T) {
	sw, s := setUp(t)
	sw.AddBridge("br1", "protocols=OpenFlow13,OpenFlow14", "other_config:theirs=1", "other_config:ours=old",
		"--", "set-controller", "br1", "unix:br1.old")
	catchUp(t, sw, s)
	for bridge, controller := range map[string]string{"br0": "", "br1": "unix:br1.new"} {
		sw.Ofctl("add-flow", bridge, "actions=drop")
		commit(t, s, func(tx *vswitch.Tx) {
			tx.EnsureBridge(vswitch.BridgeSpec{
				Name: bridge, DatapathType: "system", Protocols: []string{"OpenFlow10", "OpenFlow14"},
				Controller: controller, OtherConfig: map[string]string{"ours": "new"},
			})
		})
		if flows := sw.Ofctl("dump-flows", bridge); !strings.Contains(flows, "actions=drop") {
			t.Errorf("%s lost its flow: %s", bridge, flows)
		}
	}
	equal(t, "br0", sw.Vsctl("get", "Bridge", "br0", "protocols", "datapath_type", "controller"), "[]\n\"\"\n[]")
	equal(t, "br1", sw.Vsctl("get", "Bridge", "br1", "protocols", "other_config", "--", "get-controller", "br1"),
		"[OpenFlow10, OpenFlow13, OpenFlow14]\n{disable-in-band=\"true\", ours=new, theirs=\"1\"}\nunix:br1.new")
}

func TestEnsurePort(t *testing.T) {
	sw, s := setUp(t)
	sw.AddBridge("br1")
	sw.Vsctl("add-port", "br0", "p", "other_config:theirs=1", "--", "set", "Interface", "p", "type=vxlan", "options:remote_ip=192.0.2.1", "options:key=1")
	catchUp(t, sw, s)
	want := port(t, s, "p")
	want.Options, want.OtherConfig["ours"] = map[string]string{"remote_ip": "192.0.2.2"}, "2"

	spec := vswitch.PortSpec{Bridge: "br0", Name: "p", Type: "vxlan", Options: want.Options, OtherConfig: map[string]string{"ours": "2"}}
	commit(t, s, func(tx *vswitch.Tx) { tx.EnsurePort(spec) })
	equal(t, "corrected port", port(t, s, "p"), want)

	spec.Bridge = "br1"
	commit(t, s, func(tx *vswitch.Tx) { tx.EnsurePort(spec) })
	equal(t, "bridge", sw.Vsctl("port-to-br", "p"), "br1")

	commit(t, s, func(tx *vswitch.Tx) { tx.DeletePort("p"); tx.DeletePort("never-there") })
	equal(t, "interfaces left", sw.Vsctl("find", "Interface", "name=p"), "")
}

func TestSetVLAN(t *testing.T) {
	sw, s := setUp(t)
	sw.Plug("br0", "p", "", "", "--", "set", "Port", "p", "tag=4095", "vlan_mode=trunk", "trunks=4095", "other_config:theirs=1", "other_config:old=1")
	sw.Plug("br0", "zero", "", "", "--", "set", "Port", "zero", "tag=0")
	catchUp(t, sw, s)
	commit(t, s, func(tx *vswitch.Tx) {
		tx.SetVLAN(port(t, s, "p"), vswitch.VLANSpec{Tag: 7, Set: map[string]string{"tag": "7"}, Unset: []string{"old", "absent"}})
		tx.SetVLAN(port(t, s, "zero"), vswitch.VLANSpec{Mode: "trunk", Trunks: []int{3, 2, 3}})
	})
	get := func(name string) string {
		return sw.Vsctl("get", "Port", name, "tag", "vlan_mode", "trunks", "other_config")
	}
	equal(t, "p", get("p"), "7\n[]\n[]\n{tag=\"7\", theirs=\"1\"}")
	equal(t, "zero", get("zero"), "[]\ntrunk\n[2, 3]\n{}")
}

func TestVanishedRowsStopNothing(t *testing.T) {
	sw, s := setUp(t)
	sw.AddBridge("br1")
	tx := s.Begin()
	for _, name := range []string{"stays", "goes", "replaced"} {
		sw.Plug("br0", name, "", "")
		catchUp(t, sw, s)
		tx.SetVLAN(port(t, s, name), vswitch.VLANSpec{Tag: 7, Set: map[string]string{"k": "v"}})
	}
	old := port(t, s, "replaced")
	tx.EnsurePort(patchPort("br1", "orphan", "x"))
	sw.Vsctl("del-port", "goes", "--", "del-port", "replaced", "--", "add-port", "br0", "replaced", "--", "del-br", "br1")
	catchUp(t, sw, s)
	tx.SetVLAN(old, vswitch.VLANSpec{Tag: 8})
	if cfg, err := tx.Commit(patient(t)); cfg == 0 || !errors.Is(err, vswitch.ErrNoBridge) {
		t.Errorf("got cfg %d and %v, want a write and a missing bridge", cfg, err)
	}
	equal(t, "tag of the port that stayed", port(t, s, "stays").Tag, 7)
	equal(t, "tag of the successor", port(t, s, "replaced").Tag, 0)
}

func TestBadRequestIsNamedAndLeftOut(t *testing.T) {
	sw, s := setUp(t)
	sw.Vsctl("add-bond", "br0", "bond", "m1", "m2")
	catchUp(t, sw, s)
	for want, fill := range map[string]func(*vswitch.Tx){
		"bridge br8: no such bridge": func(tx *vswitch.Tx) { tx.EnsureBridge(vswitch.BridgeSpec{Name: "br8"}) },
		"bridge br9: no such bridge": func(tx *vswitch.Tx) { tx.EnsurePort(patchPort("br9", "p", "q")) },
		"bridge m1: a port":          func(tx *vswitch.Tx) { tx.EnsureBridge(vswitch.BridgeSpec{Name: "m1", Create: true}) },
		"port m2: a bond":            func(tx *vswitch.Tx) { tx.EnsurePort(patchPort("br0", "m2", "q")) },
		"port bond: a bond":          func(tx *vswitch.Tx) { tx.EnsurePort(patchPort("br0", "bond", "q")) },
		"port br0: a bridge":         func(tx *vswitch.Tx) { tx.EnsurePort(patchPort("br0", "br0", "q")) },
		"port bond: VLAN 4096":       func(tx *vswitch.Tx) { tx.SetVLAN(port(t, s, "bond"), vswitch.VLANSpec{Tag: 4096}) },
		"is not a vlan_mode":         func(tx *vswitch.Tx) { tx.SetVLAN(port(t, s, "bond"), vswitch.VLANSpec{Mode: "x"}) },
	} {
		tx := s.Begin()
		fill(tx)
		tx.SetBridgeExternalID("br0", "last", want)
		if _, err := tx.Commit(patient(t)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		b, _ := s.Bridge("br0")
		equal(t, "the rest of the transaction", b.ExternalIDs["last"], want)
	}
}

func TestRefusedTransactionSaysWhy(t *testing.T) {
	sw, s := setUp(t)
	tx := s.Begin()
	tx.EnsurePort(patchPort("br0", "p", "q"))
	sw.Plug("br0", "p", "", "")
	if cfg, err := tx.Commit(patient(t)); cfg != 0 || err == nil || !strings.Contains(err.Error(), "constraint violation") {
		t.Errorf("got cfg %d and %v, want a constraint violation", cfg, err)
	}
	catchUp(t, sw, s)
	commit(t, s, func(tx *vswitch.Tx) { tx.EnsurePort(patchPort("br0", "p", "q")) })
}

func TestBytesThatAreNotUTF8StopNothing(t *testing.T) {
	_, s := setUp(t)
	tx := s.Begin()
	tx.SetBridgeExternalID("br0", "k", "a\xff")
	must(tx.Commit(patient(t)))
	b, _ := s.Bridge("br0")
	equal(t, "value", b.ExternalIDs["k"], "a\uFFFD")
}

func TestCommitDoesNotWaitForTheSwitch(t *testing.T) {
	sw, s := setUp(t)
	sw.Vswitchd.Freeze()
	cfg := write(t, s, func(tx *vswitch.Tx) { tx.EnsurePort(patchPort("br0", "p", "q")) })
	if p := port(t, s, "p"); p.OFPort != 0 || s.System().CurCfg >= cfg {
		t.Errorf("ofport %d and cur_cfg %d of %d while the switch is frozen", p.OFPort, s.System().CurCfg, cfg)
	}
	sw.Vswitchd.Thaw()
	if err := s.AwaitApplied(patient(t), cfg); err != nil || port(t, s, "p").OFPort < 1 {
		t.Errorf("ofport %d: %v", port(t, s, "p").OFPort, err)
	}
}

// withPorts gives a bridge with n more ports, and no ovs-vswitchd to slow things down.
func withPorts(t testing.TB, n int) *running {
	sw := testlab.StartSwitch(t)
	sw.AddBridge("br0")
	sw.Vswitchd.Kill()
	s := connect(t, vswitch.Options{Endpoint: sw.DB(), Timeout: testlab.Patience})
	write(t, s, func(tx *vswitch.Tx) {
		for i := range n {
			tx.EnsurePort(vswitch.PortSpec{Bridge: "br0", Name: fmt.Sprint("p", i)})
		}
	})
	return s
}

func TestThousandsOfOperations(t *testing.T) {
	s := withPorts(t, 2000)
	ports := s.Ports("br0")
	equal(t, "ports", len(ports), 2001)
	write(t, s, func(tx *vswitch.Tx) {
		for i, p := range ports {
			tx.SetVLAN(p, vswitch.VLANSpec{Tag: i + 1, Set: map[string]string{"k": "v"}})
		}
	})
	equal(t, "last tag", s.Ports("br0")[2000].Tag, 2001)
	write(t, s, func(tx *vswitch.Tx) {
		for _, p := range ports[1:] {
			tx.DeletePort(p.Name)
		}
	})
	equal(t, "ports left", len(s.Ports("br0")), 1)
}

func TestOneMorePortCostsTheSameOnALargeBridge(t *testing.T) {
	allocated := func(ports int) uint64 {
		s := withPorts(t, ports)
		defer s.stop()
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range 20 {
			write(t, s, func(tx *vswitch.Tx) { tx.EnsurePort(vswitch.PortSpec{Bridge: "br0", Name: "extra"}) })
			write(t, s, func(tx *vswitch.Tx) { tx.DeletePort("extra") })
		}
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	if small, large := allocated(10), allocated(2000); large > 2*small {
		t.Errorf("%d bytes allocated among 10 ports, and %d among 2,000", small, large)
	}
}

// BenchmarkOneMorePort adds, tags and removes a port. ns/op includes
// ovsdb-server's share; own-cpu-ns/op does not.
func BenchmarkOneMorePort(b *testing.B) {
	cpu := func() int64 {
		var usage syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
			b.Fatal(err)
		}
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	for _, n := range []int{10, 1000} {
		b.Run(fmt.Sprint("ports=", n), func(b *testing.B) {
			s := withPorts(b, n)
			start := cpu()
			for b.Loop() {
				write(b, s, func(tx *vswitch.Tx) { tx.EnsurePort(vswitch.PortSpec{Bridge: "br0", Name: "extra"}) })
				write(b, s, func(tx *vswitch.Tx) { tx.SetVLAN(port(b, s, "extra"), vswitch.VLANSpec{Tag: 1}) })
				write(b, s, func(tx *vswitch.Tx) { tx.DeletePort("extra") })
				s.TakeChanges()
			}
			b.ReportMetric(float64(cpu()-start)/float64(b.N), "own-cpu-ns/op")
		})
	}
}
