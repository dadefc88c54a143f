package standalone_test

import (
	"io"
	"net"
	"os"
	"sync"
	"testing"

	"github.com/l2agent/l2agent/test/internal/rig"
)

type gatedWriter struct {
	io.Writer
	gate sync.Locker
}

func (w gatedWriter) Write(p []byte) (int, error) {
	w.gate.Lock()
	defer w.gate.Unlock()
	return w.Writer.Write(p)
}

// gateSwitch has ovs-vswitchd reach its database by a relay, which tells it nothing while the gate is locked.
func (h host) gateSwitch() (gate sync.Locker) {
	gate = new(sync.Mutex)
	socket, moved := h.Path("db.sock"), h.Path("moved.sock")
	h.Vswitchd.Stop()
	h.check(os.Rename(socket, moved) == nil, "cannot move the database's socket")
	listener, err := net.Listen("unix", socket)
	h.check(err == nil, "%v", err)
	h.t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("unix", moved)
			if err != nil {
				near.Close()
				continue
			}
			go func() { _, _ = io.Copy(far, near); far.Close() }()
			go func() { _, _ = io.Copy(gatedWriter{near, gate}, far); near.Close() }()
		}
	}()
	h.Vswitchd.Start()
	// Everyone who comes later goes direct.
	h.check(os.Rename(moved, socket) == nil, "cannot move the database's socket back")
	return gate
}

func TestAnUnpluggedPortKeepsItsFilterUntilTheSwitchLetsGo(t *testing.T) {
	web := "security_groups: [web]"
	h := newHost(t, "[ovs]\novsdb_timeout = 60\n[securitygroup]\nfirewall_driver = openvswitch\n", twoLocal+a1.On("a", web)+a2.On("a", web)+
		"security_groups:\n  - {id: web, rules: [{direction: egress}, {direction: ingress, protocol: tcp, port_range_min: 80, port_range_max: 80}]}\n")
	gate := h.gateSwitch()
	h.wire(a1, a2)

	gate.Lock()
	open := sync.OnceFunc(gate.Unlock)
	defer open()
	h.Vsctl("--no-wait", "del-port", a2.Name)
	h.AwaitLog("port removed", "port=a2")
	for port := range uint16(20) {
		h.check(!h.Delivered(a1.Name, a2.Name, rig.TCP(a1, a2, 22+port)), "the port has lost its filter")
		h.check(h.Reaches(a1, a2), "the switch has heard of the deletion")
	}
	open()
	h.awaitFlows(0, "br-int", a2.MAC.String())
}
