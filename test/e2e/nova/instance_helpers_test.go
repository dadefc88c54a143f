package nova_test

import (
	"io"
	"os"
	"sync"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const maxFrame = 1 << 16

// instance is a guest whose frames go through a tap device on the host where it runs, as QEMU carries them.
// During a migration it has a device on two hosts.
type instance struct {
	*cloudlab.Guest
	id      string
	network cloudlab.Network
	// home is the host that Nova has on record.
	home *compute

	// card leads to the guest, which is itself on no switch.
	card *os.File
	taps map[*compute]*os.File
	// linuxBridges has the bridge on each host where the plug is hybrid.
	linuxBridges map[*compute]string
	// running is the device of the host where it runs, and nil while it is paused.
	running  atomic.Pointer[os.File]
	carrying sync.WaitGroup
}

// newInstance binds a port to a host, and plugs nothing.
func newInstance(h *compute, network cloudlab.Network, port cloudlab.Port) *instance {
	vm := &instance{id: uuid.NewString(), network: network, home: h, taps: map[*compute]*os.File{}, linuxBridges: map[*compute]string{}}
	h.Server.AwaitAgent(h.Host)
	port.NetworkID, port.Host, port.DeviceOwner, port.DeviceID = network.ID, h.Name, "compute:nova", vm.id
	vm.Guest = h.NewGuest(h.Server.GuestSpec(h.Server.CreatePort(port)))
	h.T.Cleanup(func() {
		for h := range vm.taps {
			vm.destroyDomain(h)
		}
		vm.carrying.Wait()
	})
	vm.card = cloudlab.Link{Node: h.Node, Device: vm.Tap}.Socket()
	vm.carrying.Go(func() { carry(vm.card, vm.running.Load) })
	return vm
}

// carry passes each frame to the file that is then its destination, if there is one, until from is closed.
func carry(from io.Reader, destination func() *os.File) {
	frame := make([]byte, maxFrame)
	for {
		n, err := from.Read(frame)
		if err != nil {
			return
		}
		if to := destination(); to != nil {
			_, _ = to.Write(frame[:n]) // A device that has gone loses the frame.
		}
	}
}

// tapName is the one that Nova derives from the port's id.
func (vm *instance) tapName() string { return "tap" + vm.PortID[:11] }

// readBinding finds out from the server how the port is to be plugged in on a host.
func (vm *instance) readBinding(h *compute) {
	delete(vm.linuxBridges, h)
	for _, b := range h.Server.Bindings(vm.PortID) {
		if b.Host == h.Name && b.Details.HybridPlug {
			vm.linuxBridges[h] = "qbr" + vm.PortID[:11]
		}
	}
}

// switchPort returns the name of its port on a host's switch.
func (vm *instance) switchPort(h *compute) string {
	if vm.linuxBridges[h] != "" {
		return "qvo" + vm.PortID[:11]
	}
	return vm.tapName()
}

// createDomain makes the tap device, as libvirt does after os-vif has added its port. The guest does not run there yet.
func (vm *instance) createDomain(h *compute) {
	// The device outlasts the step that makes it.
	tap, err := h.NewTap(vm.tapName())
	testlab.Check(h.T, err)
	vm.taps[h] = tap
	args := []string{"link", "set", vm.tapName(), "up"}
	if bridge := vm.linuxBridges[h]; bridge != "" {
		args = append(args, "master", bridge)
	}
	h.Run("ip", args...)
	vm.carrying.Go(func() {
		carry(tap, func() *os.File {
			if vm.running.Load() != tap {
				return nil
			}
			return vm.card
		})
	})
}

// resume has the guest run on a host, and on no other.
func (vm *instance) resume(h *compute) { vm.running.Store(vm.taps[h]) }

// destroyDomain removes the tap device, and leaves its port on the switch.
func (vm *instance) destroyDomain(h *compute) {
	testlab.Check(h.T, vm.taps[h].Close())
	delete(vm.taps, h)
}
