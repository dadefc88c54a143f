package ovnrig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/l2agent/l2agent/internal/testlab/lab"
	"github.com/l2agent/l2agent/internal/testlab/ovntest"
	"github.com/l2agent/l2agent/internal/testlab/ovstest"
)

// Where the agent listens, and the metadata port's addresses on every network.
const (
	Listen4 = "198.51.100.254"
	Listen6 = "2001:db8:ffff::fe"
	Server4 = "203.0.113.2"
	Server6 = "2001:db8:1::2"
)

// Host is the chassis hv1, and the OVN that it belongs to.
type Host struct {
	*lab.Host
	OVN     *ovntest.OVN
	Chassis *ovntest.Chassis
	// StatePath is the same for every agent, as in a takeover.
	StatePath string

	t     ovstest.T
	ports int
}

// New starts OVN and the host. Only one can exist at a time, as they would share /run/netns.
func New(t ovstest.T, opts ovntest.Options) *Host {
	t.Helper()
	needPrivate(t)
	return newHost(t, ovntest.Start(t, opts), lab.New(t, lab.Options{}).Fabric)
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

// NewWithNeutron is New with a Neutron server that drives the OVN, and further settings for that server.
func NewWithNeutron(t ovstest.T, settings string) (*Host, *lab.Controller) {
	t.Helper()
	needPrivate(t)
	o := ovntest.Start(t, ovntest.Options{})
	l := lab.New(t, lab.Options{Controller: true, ServerSettings: fmt.Sprintf(ovnDriver, o.NB.Remote(), o.SB.Remote()) + settings})
	return newHost(t, o, l.Fabric), l.Controller
}

func newHost(t ovstest.T, o *ovntest.OVN, node *lab.Node) *Host {
	t.Helper()
	ovstest.Need(t, "nsenter")
	h := &Host{t: t, OVN: o, StatePath: ovstest.TempDir(t)}
	h.Chassis = h.OVN.AddChassis("hv1", ovntest.ChassisOptions{Switch: ovstest.Options{Netns: node.Netns}})
	h.Host = &lab.Host{Node: node, Switch: h.Chassis.Switch}
	t.Cleanup(func() {
		for _, name := range h.Namespaces() {
			if out, err := exec.Command(ovstest.Program("ip"), "netns", "delete", name).CombinedOutput(); err != nil {
				t.Logf("remove %s: %v: %s", name, err, out)
			}
		}
	})
	return h
}

// Namespaces lists the metadata namespaces.
func (h *Host) Namespaces() []string {
	paths, _ := filepath.Glob("/run/netns/ovnmeta-*") // The pattern is well formed.
	for i, path := range paths {
		paths[i] = filepath.Base(path)
	}
	return paths
}

// Agent prepares a metadata agent, ours or Python's, with further configuration. Unlike "ip netns exec",
// nsenter leaves it our mounts, so its namespaces outlive it.
func (h *Host) Agent(program, configuration string) *ovstest.Process {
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
`, h.StatePath, h.Switch.DB(), h.OVN.SB.Remote(), h.OVN.NB.Remote(), Listen4, Listen6, configuration))
	return ovstest.NewProcess(h.t, filepath.Join(h.Dir, name+".log"), func() *exec.Cmd {
		cmd := exec.Command(ovstest.Program("nsenter"), "--net=/run/netns/"+h.Netns, program, "--config-file", file)
		cmd.Env = append(os.Environ(), h.Switch.Env()...)
		return cmd
	}, nil)
}

// PythonAgent prepares neutron-ovn-metadata-agent or neutron-ovn-agent.
func (h *Host) PythonAgent(program string) *ovstest.Process {
	h.t.Helper()
	ovstest.Need(h.t, program, "haproxy", "iptables")
	return h.Agent(ovstest.Program(program), "[agent]\nroot_helper = env\n[oslo_concurrency]\nlock_path = "+h.StatePath+"\n[DEFAULT]\nuse_stderr = true")
}

// Network is a logical switch as Neutron makes it.
type Network struct{ ID string }

// Switch returns its name in OVN.
func (n Network) Switch() string { return "neutron-" + n.ID }

// MetadataPort returns that port's name.
func (n Network) MetadataPort() string { return "meta-" + n.ID }

// Namespace returns the name of its metadata namespace.
func (n Network) Namespace() string { return "ovnmeta-" + n.ID }

// Listens reports whether a socket listens on port 80 in its namespace. It sends nothing, as the Python agents
// listen only on the real metadata address.
func (n Network) Listens() bool {
	var table []byte
	err := (&lab.Node{Netns: n.Namespace()}).Do(func() (err error) {
		table, err = os.ReadFile("/proc/thread-self/net/tcp")
		return err
	})
	return err == nil && strings.Contains(string(table), ":0050 00000000:0000 0A ")
}

// Tap returns the name of its port on the switch.
func (n Network) Tap() string { return "tap" + n.ID[:10] + "0" }

// AddNetwork makes the network of this number, whose metadata port has these addresses with prefix lengths.
func (h *Host) AddNetwork(number int, cidrs ...string) Network {
	h.t.Helper()
	n := Network{fmt.Sprintf("%08x-aaaa-4000-8000-000000000000", number)}
	h.OVN.Nbctl("ls-add", n.Switch(), "--", "lsp-add", n.Switch(), n.MetadataPort(), "--", "lsp-set-type", n.MetadataPort(), "localport",
		"--", "set", "Logical_Switch_Port", n.MetadataPort(), addresses("02:00:00:00:00:fe", cidrs),
		Key("cidrs", strings.Join(cidrs, " ")), Key("device_owner", "network:distributed"), Key("device_id", n.Namespace()))
	return n
}

// Key returns the argument of ovn-nbctl that sets one of Neutron's keys.
func Key(name, value string) string { return fmt.Sprintf(`external_ids:"neutron:%s"=%q`, name, value) }

func addresses(mac string, cidrs []string) string {
	for _, cidr := range cidrs {
		address, _, _ := strings.Cut(cidr, "/")
		mac += " " + address
	}
	return fmt.Sprintf("addresses=%q", mac)
}

// AddPort makes an instance's port, which is not bound yet and has no port security. It is named after the instance.
func (h *Host) AddPort(n Network, instance string, cidrs ...string) lab.GuestSpec {
	h.t.Helper()
	h.ports++
	spec := lab.GuestSpec{PortID: "port-" + instance, MAC: fmt.Sprintf("02:00:00:02:%02x:%02x", h.ports>>8, h.ports&0xff), Addresses: cidrs}
	h.OVN.Nbctl("lsp-add", n.Switch(), spec.PortID, "--", "set", "Logical_Switch_Port", spec.PortID, addresses(spec.MAC, cidrs),
		Key("device_id", instance), Key("project_id", "project-of-"+instance), Key("device_owner", "compute:nova"))
	return spec
}

// Boot makes a port and plugs in a guest, which has routes to where the agent listens and to nowhere else.
func (h *Host) Boot(n Network, instance string, cidrs ...string) *lab.Guest {
	h.t.Helper()
	g := h.AddGuest(h.AddPort(n, instance, cidrs...))
	g.Run("ip", "route", "add", Listen4, "dev", "eth0")
	g.Run("ip", "route", "add", Listen6, "dev", "eth0")
	return g
}
