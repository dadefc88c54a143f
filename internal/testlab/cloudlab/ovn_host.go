package cloudlab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/l2agent/l2agent/internal/testlab"
)

// Where the agent listens, and the metadata port's addresses on every network.
const (
	MetadataListen4 = "198.51.100.254"
	MetadataListen6 = "2001:db8:ffff::fe"
	MetadataPort4   = "203.0.113.2"
	MetadataPort6   = "2001:db8:1::2"
)

// OVNHost is the chassis hv1, and the OVN that it belongs to, for the tests of the metadata service.
// It needs root. Every address here is a documentation address.
type OVNHost struct {
	*Host
	OVN     *OVN
	Chassis *Chassis
	// StatePath is the same for every agent, as in a takeover.
	StatePath string

	t     testlab.T
	ports int
}

// NewOVNHost starts OVN and the host. Only one can exist at a time, as they would share /run/netns.
func NewOVNHost(t testlab.T, opts OVNOptions) *OVNHost {
	t.Helper()
	needPrivate(t)
	return newOVNHost(t, StartOVN(t, opts), New(t, Options{}).Fabric)
}

const ovnDriver = `[DEFAULT]
service_plugins =
[ml2]
mechanism_drivers = ovn
extension_drivers = port_security
[ml2_type_geneve]
max_header_size = 38
[ovn]
ovn_nb_connection = %s
ovn_sb_connection = %s
ovn_metadata_enabled = true
neutron_sync_mode = off
`

// NewOVNHostWithNeutron is NewOVNHost with a Neutron server that drives the OVN, and further settings for that server.
func NewOVNHostWithNeutron(t testlab.T, settings string) (*OVNHost, *Controller) {
	t.Helper()
	needPrivate(t)
	o := StartOVN(t, OVNOptions{})
	l := New(t, Options{Controller: true, ServerSettings: fmt.Sprintf(ovnDriver, o.NB.Remote(), o.SB.Remote()) + settings})
	return newOVNHost(t, o, l.Fabric), l.Controller
}

func newOVNHost(t testlab.T, o *OVN, node *Node) *OVNHost {
	t.Helper()
	testlab.Need(t, "nsenter")
	h := &OVNHost{t: t, OVN: o, StatePath: testlab.TempDir(t)}
	h.Chassis = h.OVN.AddChassis("hv1", ChassisOptions{Switch: testlab.SwitchOptions{Netns: node.Netns}})
	h.Host = &Host{Node: node, Switch: h.Chassis.Switch}
	t.Cleanup(func() {
		for _, name := range h.Namespaces() {
			if _, err := testlab.Output(exec.Command(testlab.Program("ip"), "netns", "delete", name)); err != nil {
				t.Logf("remove %s: %v", name, err)
			}
		}
	})
	return h
}

// Namespaces lists the metadata namespaces.
func (h *OVNHost) Namespaces() []string {
	paths, _ := filepath.Glob("/run/netns/ovnmeta-*") // The pattern is well formed.
	for i, path := range paths {
		paths[i] = filepath.Base(path)
	}
	return paths
}

// Agent prepares a metadata agent, ours or Python's, with further configuration. Unlike "ip netns exec",
// nsenter leaves it our mounts, so its namespaces outlive it.
func (h *OVNHost) Agent(program, configuration string) *testlab.Process {
	h.t.Helper()
	name := filepath.Base(program)
	file := h.WriteFile(name+".conf", fmt.Sprintf(`[DEFAULT]
state_path = %s
[ovs]
ovsdb_connection = %s
[ovn]
ovn_sb_connection = %s
ovn_nb_connection = %s
ovsdb_retry_max_interval = 1
[agent]
extensions = metadata
[metadata]
listen_address = %s
listen_address_v6 = %s
%s
`, h.StatePath, h.Switch.DB(), h.OVN.SB.Remote(), h.OVN.NB.Remote(), MetadataListen4, MetadataListen6, configuration))
	return testlab.NewProcess(h.t, filepath.Join(h.Dir, name+".log"), func() *exec.Cmd {
		return testlab.Command(context.Background(), h.Switch.Env(), "nsenter", "--net=/run/netns/"+h.Netns, program, "--config-file", file)
	}, nil)
}

// PythonAgent prepares neutron-ovn-metadata-agent or neutron-ovn-agent.
func (h *OVNHost) PythonAgent(program string) *testlab.Process {
	h.t.Helper()
	testlab.Need(h.t, program, "haproxy", "iptables")
	return h.Agent(testlab.Program(program), "[agent]\nroot_helper = env\n[oslo_concurrency]\nlock_path = "+h.StatePath+"\n[DEFAULT]\nuse_stderr = true")
}

// OVNNetwork is a logical switch as Neutron makes it.
type OVNNetwork struct{ ID string }

// Switch returns its name in OVN.
func (n OVNNetwork) Switch() string { return "neutron-" + n.ID }

// MetadataPort returns that port's name.
func (n OVNNetwork) MetadataPort() string { return "meta-" + n.ID }

// Namespace returns the name of its metadata namespace.
func (n OVNNetwork) Namespace() string { return "ovnmeta-" + n.ID }

// Listens reports whether a socket listens on port 80 in its namespace. It sends nothing, as the Python agents
// listen only on the real metadata address.
func (n OVNNetwork) Listens() bool {
	var table []byte
	err := (&Node{Netns: n.Namespace()}).Do(func() (err error) {
		table, err = os.ReadFile("/proc/thread-self/net/tcp")
		return err
	})
	return err == nil && strings.Contains(string(table), ":0050 00000000:0000 0A ")
}

// Tap returns the name of its port on the switch.
func (n OVNNetwork) Tap() string { return "tap" + n.ID[:10] + "0" }

// AddNetwork makes the network of this number, whose metadata port has these addresses with prefix lengths.
func (h *OVNHost) AddNetwork(number int, cidrs ...string) OVNNetwork {
	h.t.Helper()
	n := OVNNetwork{fmt.Sprintf("%08x-aaaa-4000-8000-000000000000", number)}
	h.OVN.Nbctl("ls-add", n.Switch(), "--", "lsp-add", n.Switch(), n.MetadataPort(), "--", "lsp-set-type", n.MetadataPort(), "localport",
		"--", "set", "Logical_Switch_Port", n.MetadataPort(), addresses("02:00:00:00:00:fe", cidrs),
		NeutronKey("cidrs", strings.Join(cidrs, " ")), NeutronKey("device_owner", "network:distributed"), NeutronKey("device_id", n.Namespace()))
	return n
}

// NeutronKey returns the argument of ovn-nbctl that sets one of Neutron's keys.
func NeutronKey(name, value string) string {
	return fmt.Sprintf(`external_ids:"neutron:%s"=%q`, name, value)
}

func addresses(mac string, cidrs []string) string {
	for _, cidr := range cidrs {
		address, _, _ := strings.Cut(cidr, "/")
		mac += " " + address
	}
	return fmt.Sprintf("addresses=%q", mac)
}

// AddPort makes an instance's port, which is not bound yet and has no port security. It is named after the instance.
func (h *OVNHost) AddPort(n OVNNetwork, instance string, cidrs ...string) GuestSpec {
	h.t.Helper()
	h.ports++
	spec := GuestSpec{PortID: "port-" + instance, MAC: fmt.Sprintf("02:00:00:02:%02x:%02x", h.ports>>8, h.ports&0xff), Addresses: cidrs}
	h.OVN.Nbctl("lsp-add", n.Switch(), spec.PortID, "--", "set", "Logical_Switch_Port", spec.PortID, addresses(spec.MAC, cidrs),
		NeutronKey("device_id", instance), NeutronKey("project_id", "project-of-"+instance), NeutronKey("device_owner", "compute:nova"))
	return spec
}

// Boot makes a port and plugs in a guest, which has routes to where the agent listens and to nowhere else.
func (h *OVNHost) Boot(n OVNNetwork, instance string, cidrs ...string) *Guest {
	h.t.Helper()
	g := h.AddGuest(h.AddPort(n, instance, cidrs...))
	g.Run("ip", "route", "add", MetadataListen4, "dev", "eth0")
	g.Run("ip", "route", "add", MetadataListen6, "dev", "eth0")
	return g
}
