package neutron

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"

	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

// These tests drive the Source against the real neutron-server.
var cloud = cloudlab.Share(cloudlab.Options{Controller: true})

func TestMain(m *testing.M) {
	defer cloud.Close()
	m.Run()
}

// driver is a Source on a host that exists only for Neutron, with the test in the agent's place.
type driver struct {
	*Source
	t    *testing.T
	ctl  *cloudlab.Controller
	host string
	stop func()

	mu      sync.Mutex
	sockets []net.Conn
	cut     bool
	told    []string
}

var hostCount int

func drive(t *testing.T, ctl *cloudlab.Controller, options string, adjust ...func(*config.Config)) *driver {
	hostCount++
	return driveAs(t, ctl, hostCount, options, adjust...)
}

func driveAs(t *testing.T, ctl *cloudlab.Controller, number int, options string, adjust ...func(*config.Config)) *driver {
	d := &driver{t: t, ctl: ctl, host: fmt.Sprint("host", number)}
	cfg := loadConfig(t, fmt.Sprintf(`[DEFAULT]
host = %s
transport_url = rabbit://lab:lab@%s/
[ovs]
local_ip = 198.51.100.%d
bridge_mappings = physnet1:br-phys
[agent]
tunnel_types = vxlan
l2pop_grace_period = 1
%s
%s`, d.host, d.relay(), number, options, ctl.QueueOptions()))
	cfg.Rabbit.Hostname = d.host // The queue manager names queues by it.
	cfg.Rabbit.ReconnectDelay, cfg.Rabbit.RetryInterval, cfg.Rabbit.RetryBackoff = 0, 100*time.Millisecond, 0
	for _, f := range adjust {
		f(cfg)
	}
	log, logs := test.NewNullLogger()
	d.host = cfg.Host
	d.Source = must(New(cfg, logrus.NewEntry(log)))
	d.Subscribe(kindsFor(cfg)...)
	d.SetHost(source.HostStatus{SwitchUp: true, Synced: true, DatapathTypes: []string{"netdev"}, InterfaceTypes: []string{"dpdkvhostuserclient"}})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { must(0, d.Run(ctx, d.notify)) })
	d.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(func() {
		d.stop()
		if d.Health().Dropped > 0 {
			t.Error("messages of the real server were dropped")
		}
		for _, e := range logs.AllEntries() {
			if t.Failed() {
				t.Log(d.host, must(e.String()))
			}
		}
	})
	d.await("the agent to be listed", func() bool { return d.listed().Alive })
	return d
}

func (d *driver) notify(c source.Change) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.told = append(d.told, c.Ports...)
}

func (d *driver) timesTold(port string) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return strings.Count(strings.Join(d.told, " "), port)
}

func (d *driver) listed() cloudlab.Agent {
	for _, a := range d.ctl.Agents() {
		if a.Host == d.host {
			return a
		}
	}
	return cloudlab.Agent{}
}

// relay leads from loopback to the lab's broker, unless it is cut.
func (d *driver) relay() string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	d.t.Cleanup(func() { l.Close() })
	broker := strings.Trim(cloudlab.AMQPURL[strings.Index(cloudlab.AMQPURL, "@"):], "@/")
	go func() {
		for {
			near, err := l.Accept()
			if err != nil {
				return
			}
			d.mu.Lock()
			far, err := net.Conn(nil), errors.New("cut")
			if !d.cut {
				far, err = d.ctl.Dial("tcp", broker)
			}
			d.sockets = append(d.sockets, near)
			d.mu.Unlock()
			if err != nil {
				near.Close()
				continue
			}
			go pump(near, far)
			go pump(far, near)
		}
	}()
	return l.Addr().String()
}

func pump(from, to net.Conn) {
	_, _ = from.(*net.TCPConn).WriteTo(to)
	to.Close()
}

func (d *driver) setCut(cut bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cut = cut
	for _, s := range d.sockets {
		s.Close()
	}
}

func (d *driver) await(what string, ok func() bool) {
	d.t.Helper()
	testlab.Within(d.t, time.Minute, d.host+": "+what, ok)
}

func (d *driver) awaitState(id string, state source.BindingState) source.Binding {
	d.t.Helper()
	d.await(fmt.Sprint("binding state ", state), func() bool { return d.Port(id).State == state })
	return d.Port(id)
}

func (d *driver) create(network cloudlab.Network, p cloudlab.Port) cloudlab.Port {
	p.NetworkID, p.Host, p.DeviceOwner = network.ID, d.host, "compute:nova"
	return d.ctl.CreatePort(p)
}

func (d *driver) plug(p cloudlab.Port) cloudlab.Port {
	d.t.Helper()
	d.Follow(p.ID)
	d.awaitState(p.ID, source.Bound)
	d.Report(source.PortStatus{ID: p.ID, Up: true, Rewired: true})
	return p
}

// awaitRemotes waits for a complete table with exactly this port, on the other host.
func (d *driver) awaitRemotes(other *driver, p cloudlab.Port) {
	d.t.Helper()
	endpoint := other.cfg.OVS.LocalIP
	want := source.FDBEntry{MAC: must(resource.ParseMAC(p.MAC)), IP: netip.MustParseAddr(p.FixedIPs[0].IP), Endpoint: endpoint}
	d.await("the remote port", func() bool {
		r := d.Remotes(p.NetworkID)
		return r.Complete && slices.Equal(r.Flood, []netip.Addr{endpoint}) && slices.Equal(r.FDB, []source.FDBEntry{want})
	})
}

const withL2pop = "l2_population = true\n"

func TestServerStateAndMesh(t *testing.T) {
	ctl := cloud.Get(t).Controller
	a := drive(t, ctl, "[ovs]\ndatapath_type = netdev\nresource_provider_bandwidths = br-phys:1000:")
	b := drive(t, ctl, "")
	a.await("the later host", func() bool {
		peers, complete := a.Peers(resource.VXLAN)
		return complete && slices.Contains(peers, b.cfg.OVS.LocalIP) && !slices.Contains(peers, a.cfg.OVS.LocalIP)
	})
	b.await("the earlier host", func() bool {
		peers, _ := b.Peers(resource.VXLAN)
		return slices.Contains(peers, a.cfg.OVS.LocalIP)
	})
	b.stop()
	moved := drive(t, ctl, "[DEFAULT]\nhost = "+b.host+"\n")
	a.await("a host's new address", func() bool {
		peers, _ := a.Peers(resource.VXLAN)
		return slices.Contains(peers, moved.cfg.OVS.LocalIP) && !slices.Contains(peers, b.cfg.OVS.LocalIP)
	})

	var listed configurations
	must(0, json.Unmarshal(a.listed().Configurations, &listed))
	equal(t, *listed.Bandwidths["br-phys"].Egress, 1000)
	equal(t, a.Health(), source.Health{Ready: true})

	network := ctl.AddNetwork(cloudlab.Network{Type: "vlan", SegmentationID: 101}, "203.0.113.0/24")
	p := a.plug(a.create(network, cloudlab.Port{}))
	equal(t, p.VIFType, "vhostuser")
	ctl.UpdateNetwork(network.ID, cloudlab.Network{SegmentationID: 102})
	a.await("the new VLAN id", func() bool {
		return a.Port(p.ID).Port.Segment == resource.Segment{Type: resource.VLAN, PhysicalNetwork: "physnet1", ID: 102}
	})

	// Stopping delivers what is waiting.
	ctl.AwaitStatus(p.ID, "ACTIVE")
	a.Report(source.PortStatus{ID: p.ID})
	a.stop()
	equal(t, ctl.Port(p.ID).Status, "DOWN")
}

func TestServerSecurityGroupsAndAGap(t *testing.T) {
	ctl := cloud.Get(t).Controller
	d := drive(t, ctl, "", func(c *config.Config) { c.SecurityGroup.FirewallDriver = "openvswitch" })
	network := ctl.AddNetwork(cloudlab.Network{}, "203.0.113.0/24")
	remote, addresses := ctl.CreateSecurityGroup(cloudlab.SecurityGroup{}), ctl.CreateAddressGroup("192.0.2.0/28")
	group := ctl.CreateSecurityGroup(cloudlab.SecurityGroup{}, cloudlab.Rule{RemoteGroupID: remote.ID}, cloudlab.Rule{RemoteAddressGroupID: addresses.ID})
	member := func() cloudlab.Port {
		return ctl.CreatePort(cloudlab.Port{NetworkID: network.ID, SecurityGroups: []string{remote.ID},
			AllowedAddressPairs: []cloudlab.AddressPair{{IP: "198.51.100.0/24"}}})
	}
	first := member()
	p := d.plug(d.create(network, cloudlab.Port{SecurityGroups: []string{group.ID}}))
	counts := func() [3]int {
		g, _ := d.SecurityGroup(group.ID)
		return [3]int{len(g.Rules), len(d.Members(remote.ID)), len(d.AddressGroup(addresses.ID))}
	}
	awaitCounts := func(want [3]int) {
		t.Helper()
		d.await(fmt.Sprint("rules, members and addresses ", want), func() bool { return counts() == want })
	}
	equal(t, counts(), [3]int{4, 2, 1})

	ssh := ctl.CreateRule(cloudlab.Rule{GroupID: group.ID, Protocol: "tcp", PortMin: new(22), PortMax: new(22), RemotePrefix: "192.0.2.77/24"})
	second := member()
	ctl.AddAddresses(addresses.ID, "192.0.2.64/28")
	awaitCounts([3]int{5, 4, 2})
	ctl.Delete("security-group-rules", ssh.ID)
	ctl.Delete("ports", first.ID)
	ctl.RemoveAddresses(addresses.ID, "192.0.2.0/28")
	awaitCounts([3]int{4, 2, 1})
	ping := ctl.CreateRule(cloudlab.Rule{GroupID: group.ID, Protocol: "icmp"})
	awaitCounts([3]int{5, 2, 1})

	// The broker forgets its classic queues in a restart, so these changes are never delivered.
	d.setCut(true)
	ctl.Delete("security-group-rules", ping.ID)
	ctl.Delete("ports", second.ID)
	ctl.AddAddresses(addresses.ID, "192.0.2.128/28")
	ctl.UpdatePort(p.ID, cloudlab.Port{DeviceID: "changed"})
	ctl.RabbitMQ.Kill()
	ctl.RabbitMQ.Start()
	equal(t, counts(), [3]int{5, 2, 1})
	equal(t, d.Port(p.ID).State, source.Bound)
	equal(t, strings.Contains(d.Health().Problem, "cut off"), true)
	d.setCut(false)
	awaitCounts([3]int{4, 0, 2})
	d.await("the port's change", func() bool { return d.Port(p.ID).Port.DeviceID == "changed" })

	ctl.Delete("security-groups", remote.ID)
	awaitCounts([3]int{3, 0, 2})
	ctl.Delete("ports", p.ID)
	d.awaitState(p.ID, source.Unbound)
	d.Follow("not a port")
	equal(t, d.awaitState("not a port", source.Unbound).Reason, portMissing)
}

func TestServerPortListing(t *testing.T) {
	ctl := cloud.Get(t).Controller
	other, d := drive(t, ctl, ""), drive(t, ctl, "")
	network := ctl.AddNetwork(cloudlab.Network{}, "203.0.113.0/24")
	far, left := other.plug(other.create(network, cloudlab.Port{})), d.plug(d.create(network, cloudlab.Port{}))
	d.create(network, cloudlab.Port{})
	ctl.AwaitStatus(far.ID, "ACTIVE")
	ctl.AwaitStatus(left.ID, "ACTIVE")

	// A server that ignored the filter would send each host the whole cloud.
	equal(t, len(must(d.bulkPull(t.Context(), d.listingArgs()))), 1)

	d.stop()
	driveAs(t, ctl, hostCount, "")
	ctl.AwaitStatus(left.ID, "DOWN")
	equal(t, ctl.Port(far.ID).Status, "ACTIVE")
}

func TestServerL2popRestartAndMigration(t *testing.T) {
	ctl := cloud.Get(t).Controller
	a, b := drive(t, ctl, withL2pop), drive(t, ctl, withL2pop)
	network := ctl.AddNetwork(cloudlab.Network{}, "203.0.113.0/24")
	onA, onB := a.plug(a.create(network, cloudlab.Port{})), b.plug(b.create(network, cloudlab.Port{}))
	a.awaitRemotes(b, onB)
	b.awaitRemotes(a, onA)
	alive := must(a.aliveElsewhere(t.Context(), network.ID, []fdbEntry{{MAC: must(resource.ParseMAC(onB.MAC))}, {MAC: must(resource.ParseMAC(onA.MAC))}}, nil))
	equal(t, len(alive), 2)
	equal(t, alive.Has(fdbEntry{MAC: must(resource.ParseMAC(onB.MAC)), IP: netip.MustParseAddr(onB.FixedIPs[0].IP)}), true)

	b.stop()
	b = driveAs(t, ctl, hostCount, withL2pop)
	b.Follow(onB.ID)
	b.awaitState(onB.ID, source.Bound)
	b.Report(source.PortStatus{ID: onB.ID, Up: true})
	b.awaitRemotes(a, onA)

	// Any change of a profile makes the server unbind the port for a moment, and take it DOWN.
	setProfile := func(profile fields) {
		must(0, ctl.Request("PUT", "ports/"+onA.ID, fields{"port": fields{"binding:profile": profile}}, nil))
	}
	ctl.AwaitStatus(onA.ID, "ACTIVE")
	told := a.timesTold(onA.ID)
	setProfile(fields{"note": "changed"})
	ctl.AwaitStatus(onA.ID, "ACTIVE")

	// Nova's steps, in its order.
	bindings := "ports/" + onA.ID + "/bindings"
	must(0, ctl.Request("POST", bindings, map[string]cloudlab.Binding{"binding": {Host: b.host}}, nil))
	b.plug(onA)
	equal(t, a.timesTold(onA.ID), told)
	setProfile(fields{"migrating_to": b.host})
	equal(t, b.Port(onA.ID).State, source.Bound)
	a.await("the news of the migration", func() bool { return a.timesTold(onA.ID) > told })
	equal(t, a.timesTold(onA.ID), told+1)
	equal(t, a.Port(onA.ID).State, source.Bound)
	equal(t, a.Port(onA.ID).Migrating, true)
	must(0, ctl.Request("PUT", bindings+"/"+b.host+"/activate", nil, nil))
	equal(t, strings.Contains(a.awaitState(onA.ID, source.Unbound).Reason, b.host), true)
	ctl.AwaitStatus(onA.ID, "ACTIVE")
	equal(t, b.Port(onA.ID).State, source.Bound)
	b.await("the port to leave the table", func() bool { return len(b.Remotes(network.ID).FDB) == 0 })

	ctl.UpdatePort(onB.ID, cloudlab.Port{AdminStateUp: new(false)})
	b.await("the admin state", func() bool { return !b.Port(onB.ID).Port.AdminStateUp })
	ctl.UnbindPort(onB.ID)
	b.awaitState(onB.ID, source.Unbound)
}
