package cloudlab

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/l2agent/l2agent/internal/testlab"
)

// DatapathSwitch is a switch whose every port ends at the test, on the platform's datapath. It needs root only for the kernel's.
//
// Frames meet the datapath's cache as the earlier ones have left it, so a cached flow that is too wide shows.
type DatapathSwitch struct {
	*testlab.Switch
	t testlab.T

	// The rest is for the kernel datapath, where the ports are tap devices.
	node *Node
	taps map[string]*os.File
}

// echoPort is the only port of a bridge that sends each ARP frame back, by way of ovs-vswitchd.
const echoPort = "echo"

// NewDatapathSwitch starts a switch with no bridge for the test's use.
func NewDatapathSwitch(t testlab.T) *DatapathSwitch {
	t.Helper()
	s := &DatapathSwitch{t: t}
	if testlab.KernelDatapath.Present {
		s.startKernel()
	} else {
		s.Switch = testlab.StartSwitch(t)
	}
	// Cached flows stay for the whole test, and are checked as often as the switch allows.
	s.Vsctl("set", "Open_vSwitch", ".", "other_config:max-idle=3600000", "other_config:max-revalidator=100",
		"other_config:min-revalidate-pps=0")
	return s
}

func (s *DatapathSwitch) startKernel() {
	s.t.Helper()
	s.node = newLab(s.t).newNode("switch")
	s.taps = map[string]*os.File{}
	s.node.sysctl("ipv6/conf/default/disable_ipv6", "1")
	s.Switch = testlab.StartSwitchWith(s.t, testlab.SwitchOptions{Dir: s.node.Dir, Netns: s.node.Netns})
	s.AddBridge("br-echo", s.PlugArgs("br-echo", echoPort)...)
	// The kernel cannot change an ARP field, so it hands each such frame up.
	s.Ofctl("add-flow", "br-echo", "arp,actions=set_field:2->arp_op,in_port")
}

// PlugArgs returns the arguments of ovs-vsctl that add a port. They end in "set Interface NAME ...", which more may continue.
func (s *DatapathSwitch) PlugArgs(bridge, name string) []string {
	s.t.Helper()
	if s.node == nil {
		return s.Switch.PlugArgs(bridge, name, "", "")
	}
	s.taps[name] = s.node.OpenTap(name)
	s.node.ip("link set dev " + name + " up")
	return []string{"--", "add-port", bridge, name, "--", "set", "Interface", name, "type=system"}
}

// Revalidate waits until the switch has checked its cached flows against its tables. Call it after a change of flows.
func (s *DatapathSwitch) Revalidate() {
	s.t.Helper()
	// The first round may have begun before the change.
	s.Appctl("revalidator/wait")
	s.Appctl("revalidator/wait")
}

// Send makes a frame arrive on a port, and returns once the switch has finished with it.
func (s *DatapathSwitch) Send(port string, frame []byte) {
	s.t.Helper()
	if s.node == nil {
		s.Inject(port, frame)
		return
	}
	s.write(port, frame)
	// A frame goes up to ovs-vswitchd at most once, and once more after each time in conntrack.
	// The emulator has one processor, and so one queue for that, in which an echo waits its turn.
	const upcalls = 3
	nobody := testlab.Endpoint{MAC: [6]byte{2}, IP: netip.MustParseAddr("192.0.2.1")}
	for range upcalls {
		s.write(echoPort, testlab.ARP(nobody, nobody.IP))
		echo := s.taps[echoPort]
		s.node.lab.check(echo.SetReadDeadline(time.Now().Add(testlab.Patience)))
		_, err := echo.Read(make([]byte, 128))
		s.node.lab.check(err)
	}
}

func (s *DatapathSwitch) write(port string, frame []byte) {
	s.t.Helper()
	_, err := s.taps[port].Write(frame)
	s.node.lab.check(err)
}

// Received returns the frames that left through a port since the last call for that port.
func (s *DatapathSwitch) Received(port string) (frames [][]byte) {
	s.t.Helper()
	if s.node == nil {
		return s.Switch.Received(port)
	}
	raw, err := s.taps[port].SyscallConn()
	s.node.lab.check(err)
	buffer := make([]byte, 1<<12)
	for {
		var n int
		s.node.lab.check(raw.Control(func(fd uintptr) { n, err = unix.Read(int(fd), buffer) }))
		if errors.Is(err, unix.EAGAIN) {
			return frames
		}
		s.node.lab.check(err)
		frames = append(frames, slices.Clone(buffer[:n]))
	}
}
