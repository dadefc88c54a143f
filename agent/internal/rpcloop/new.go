package rpcloop

import (
	"errors"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/agent/internal/ancillary"
	"github.com/l2agent/l2agent/agent/internal/extmgr"
	"github.com/l2agent/l2agent/agent/internal/flows/antispoof"
	"github.com/l2agent/l2agent/agent/internal/flows/firewall"
	"github.com/l2agent/l2agent/agent/internal/flows/switching"
	"github.com/l2agent/l2agent/agent/internal/history"
	"github.com/l2agent/l2agent/agent/internal/hybrid"
	"github.com/l2agent/l2agent/agent/internal/inspect"
	"github.com/l2agent/l2agent/agent/internal/inspect/drops"
	"github.com/l2agent/l2agent/agent/internal/network"
	"github.com/l2agent/l2agent/agent/internal/reconcile"
	"github.com/l2agent/l2agent/agent/internal/routers"
	"github.com/l2agent/l2agent/agent/internal/topology"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/base/backoff"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/workqueue"
	"github.com/l2agent/l2agent/internal/daemon"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/events"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/ovs/conntrack"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc"
)

var portRetries = backoff.Policy{First: 100 * time.Millisecond, Max: 30 * time.Second}

// Options holds what a Loop works with.
type Options struct {
	Config *config.Config
	// DB is connected, and kept running by the caller.
	DB         *vswitch.Switch
	Source     source.Source
	Extensions []extmgr.Member
	// Bus is the extensions', and nil if there is none.
	Bus  rpc.Bus
	Dial topology.Dialer
	// Controller is the target of the Controller row that each bridge is to have, if any.
	Controller string
	// StateMark, if set, returns the mark by which saved state knows the switch. The Source tells of a change to it.
	StateMark func() string
	// OnSynced is called once, at the end of the first full pass.
	OnSynced func()
	// Watchdog, if set, is kicked while a pass is at work.
	Watchdog *daemon.Watchdog
	Events   *events.Journal
	Log      *logrus.Entry
}

// New checks the switch against the configuration, and returns a Loop that does nothing until Run.
func New(opts Options) (*Loop, error) {
	l := &Loop{
		Options: opts, inbox: source.NewInbox(), state: inspect.NewState(),
		tasks: reconcile.NewTasks(opts.Log), clock: reconcile.Stopwatch{Watchdog: opts.Watchdog},
		interfaces: map[string]*iface{}, ports: map[string]*localPort{}, byOFPort: map[int]*localPort{},
		dirtyInterfaces: set.Of[string](), dirtyPorts: set.Of[string](), awaitingSwitch: set.Of[string](),
	}
	l.history = history.New(opts.Source, opts.Events, opts.Log)
	l.due = workqueue.New[string](portRetries.After, l.inbox.Bell)
	l.firewall = newFirewall(opts)
	l.iptables = hybrid.NewKeeper(hybrid.Options{Config: l.Config, Ports: l.attachedPorts, AwaitFlows: l.awaitOwnFlows, Bell: l.inbox.Bell, Log: l.Log})
	for _, add := range []func() error{l.addBridges, l.addRouters, l.addTrunks, l.addExtensions} {
		if err := add(); err != nil {
			return nil, err
		}
	}
	l.drops = l.newDropWatcher()
	l.switching = newSwitching(opts.Config, l.firewall, l.bridges)
	l.ancillary = ancillary.New(ancillary.Options{
		DB: l.DB, Source: l.Source, Managed: l.bridges.All, State: l.state, Log: l.Log,
		OnBrInt: func(id string) bool { return l.ports[id] != nil },
	})
	return l, nil
}

// Inspector returns the view of the loop that other goroutines may use.
func (l *Loop) Inspector() *inspect.Inspector {
	return &inspect.Inspector{
		Config: l.Config, DB: l.DB, Source: l.Source, Bridges: l.bridges, Extensions: l.extensions, Tasks: l.tasks, State: l.state, Events: l.Events, DropWatcher: l.drops,
		TrunkBridges: l.trunks.Bridges, IptablesPreview: l.iptables.Preview, Bell: l.inbox.Bell, Log: l.Log,
		Invalidate: func() { l.inbox.Notify(source.Change{All: true}) },
	}
}

func (l *Loop) addBridges() (err error) {
	opts := topology.Options{
		Config: l.Config, DB: l.DB, Dial: l.Dial, Controller: l.Controller, StateMark: l.StateMark,
		Tasks: l.tasks, Bell: l.inbox.Bell, Log: l.Log, OwnBridges: l.ownBridges(), Historian: l.history,
		BaseFlows: func(c *flowmgr.Change, br *topology.Bridge) error {
			return errors.Join(l.setStageFlows(c, br), l.routers.SetBaseFlows(c, br))
		},
		OnLinked: func(br *topology.Bridge) { l.networks.InvalidateUplink(br) },
		OnRenumbered: func(br *topology.Bridge) {
			l.switching.Invalidate()
			l.networks.InvalidateUplink(br)
		},
	}
	for _, member := range l.Extensions {
		opts.Extensions = append(opts.Extensions, member.Extension.Name())
	}
	l.bridges, err = topology.New(opts)
	return err
}

func (l *Loop) addRouters() (err error) {
	l.routers, err = routers.New(routers.Options{
		Source: l.Source, Bridges: l.bridges, Tasks: l.tasks, Bell: l.inbox.Bell, Log: l.Log,
		OnConfined: func(id string) { l.due.Add(id) },
	})
	return err
}

// addNetworks has to wait until the bridges exist, as only then does it show where their connections are tracked.
func (l *Loop) addNetworks() {
	table := network.ConntrackTable(l.Config, l.bridges.Int.Bridge, l.Log)
	l.flusher = conntrack.NewFlusher(table, l.Log, func(err error) {
		l.tasks.Report("removing old connections", err)
		l.inbox.Bell.Ring()
	})
	opts := network.Options{
		Config: l.Config, Source: l.Source, Bridges: l.bridges, Flusher: l.flusher, Tasks: l.tasks, Bell: l.inbox.Bell,
		Stateful: l.firewall.Stateful(), ProviderTable: l.routers.ProviderTable(), OnMended: l.retryPorts,
		OnTunnel: func(p pipeline.Peer, open bool) {
			l.history.Tunnel(p.String(), open)
			l.ownRows.Invalidate()
		},
		ReservedVLANs: l.reserved.VLANs, FirstZones: l.reserved.FirstZones, NewZones: l.reserved.NewZones,
	}
	if reach := extmgr.Reach(l.Extensions); reach != extensions.NoPeers {
		opts.OnPeers = l.extensions.SetPeers
		opts.AllPeers = reach == extensions.AllPeers
	}
	l.networks = network.New(opts)
}

func (l *Loop) newDropWatcher() *drops.Watcher {
	owners := &l.bridges.Owners
	opts := drops.Options{
		Bridge: l.bridges.Int.Bridge, Owner: owners.Forwarding, OwnerName: owners.Records.Name, Source: l.Source, Port: l.state.Port, PortAt: l.state.PortAt,
	}
	for _, hook := range slices.Concat(l.hooks.configured[pipeline.StageEgress], l.hooks.configured[pipeline.StageIngress]) {
		opts.Hooks = append(opts.Hooks, hook.Table)
	}
	return drops.New(opts)
}

func newFirewall(opts Options) firewall.Driver {
	sg := opts.Config.SecurityGroup
	if !sg.Enforced() {
		return antispoof.Driver{}
	}
	for _, t := range sg.PermittedEthertypes {
		if !firewall.CanPermit(t) {
			opts.Log.WithField("ethertype", flow.EthType(t).String()).Warn("permitted_ethertypes cannot exempt IP, ARP or tagged frames; remove the entry")
		}
	}
	// A switch with dummy devices has a userspace datapath under the kernel's name.
	kernel := opts.Config.OVS.DatapathType == "system" && !slices.Contains(opts.DB.System().DatapathTypes, "dummy")
	full := firewall.New(firewall.Options{PermittedEthertypes: sg.PermittedEthertypes, Hybrid: sg.Hybrid(), Kernel: kernel}, opts.Source)
	if sg.FirewallDriver == "" {
		return firewall.ListedGroups{Driver: full}
	}
	return full
}

func newSwitching(cfg *config.Config, driver firewall.Driver, bridges *topology.Topology) *switching.Planner {
	opts := switching.Options{
		Filters: driver.Filters, EgressDirect: cfg.Agent.ExplicitlyEgressDirect,
		Snooping: cfg.OVS.IGMPSnooping, MACLimit: uint32(cfg.OVS.BridgeMACTableSize), Uplink: bridges.UplinkPort,
	}
	if driver.Stateful() {
		opts.Firewall = firewall.FromOperator()
	}
	return switching.New(opts)
}
