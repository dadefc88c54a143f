package vswitch_test

import (
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/ovs/vswitch"
)

func TestDryRunWritesToItsCopyAlone(t *testing.T) {
	sw, holder := setUp(t)
	sw.Vsctl("add-port", "br0", "kept", "tag=4095", "trunks=10,9", "other_config:old=1", "other_config:theirs=1", "--", "add-port", "br0", "gone")
	qos := sw.Vsctl("create", "QoS", "type=linux-noop")
	catchUp(t, sw, holder)
	before := holder.NextCfg()

	s := connect(t, vswitch.Options{Endpoint: sw.DB(), DryRun: true})
	commit(t, s, func(tx *vswitch.Tx) {
		tx.EnsureBridge(vswitch.BridgeSpec{Name: "br1", Create: true, Controller: "unix:br1.nobody", InactivityProbe: time.Second})
		tx.EnsurePort(patchPort("br1", "new", "a peer"))
		tx.SetVLAN(port(t, s, "kept"), vswitch.VLANSpec{Tag: 7, Set: map[string]string{"k": ""}, Unset: []string{"old"}})
		tx.DeletePort("gone")
	})
	tx := s.Begin()
	tx.DeleteQoS(qos)
	tx.SetPortQoS(port(t, s, "new"), tx.PutQoS(vswitch.QoS{Type: "linux-htb", Queues: map[int]vswitch.Queue{3: {}}}))
	must(tx.Commit(patient(t)))

	made, _ := s.QoS(port(t, s, "new").QoS)
	names := strings.NewReplacer(qos, "OLD", made.UUID, "QOS", made.Queues[3].UUID, "QUEUE")
	equal(t, "preview", names.Replace(strings.Join(s.Preview(), "\n")), strings.Join([]string{
		"+ Bridge br1 controller=unix:br1.nobody fail_mode=secure other_config:disable-in-band=true " +
			"protocols=OpenFlow10,OpenFlow11,OpenFlow12,OpenFlow13,OpenFlow14,OpenFlow15",
		"+ Controller unix:br1.nobody connection_mode=out-of-band inactivity_probe=1000",
		"+ Interface br1 type=internal",
		"- Interface gone",
		`+ Interface new options:peer="a peer" type=patch`,
		"+ Port br1",
		"- Port gone",
		`~ Port kept other_config:k="" other_config:old=[] (was 1) tag=7 (was 4095) trunks=[] (was 10,9)`,
		"+ Port new qos=QOS",
		"+ QoS QOS queues:3=QUEUE type=linux-htb",
		"- QoS OLD",
		"+ Queue QUEUE",
	}, "\n"))
	if p := port(t, s, "new"); p.Bridge != "br1" || p.OFPort < 1 {
		t.Errorf("new port: %+v", p)
	}
	if !s.OnlyInCopy("br1") || s.OnlyInCopy("br0") {
		t.Error("want just br1 to be only in the copy")
	}
	equal(t, "ports as found", s.PortsAsFound("br0"), holder.Ports("br0"))
	equal(t, "next_cfg", holder.NextCfg(), before)
	equal(t, "bridges", sw.Vsctl("list-br"), "br0")
}
