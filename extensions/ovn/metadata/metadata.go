// Package metadata is the extension of the OVN agent that brings guests' requests to Nova's metadata
// service, in place of neutron-ovn-metadata-agent and its HAProxy processes. README.md describes it.
//
// Events keep a directory of ports, and mark networks. A task for each marked network then brings its
// namespace to what the directory says. Requests are served beside both, from the directory alone.
package metadata

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"time"

	"golang.org/x/time/rate"

	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/extensions/nova"
	"github.com/l2agent/l2agent/extensions/ovn"
)

// claimTime is what ovn-controller is given to claim its ports again, once it has made a new Chassis row.
const claimTime = 30 * time.Second

var (
	_ extensions.Configurable = (*extension)(nil)
	_ extensions.Runner       = (*extension)(nil)
	_ ovn.Checker             = (*extension)(nil)
	_ ovn.APIConsumer         = (*extension)(nil)
	_ ovn.Stopper             = (*extension)(nil)
)

type extension struct {
	settings  settings
	api       *ovn.API
	nova      *nova.Client
	proxy     *proxy
	served    ovn.Gauge
	directory directory

	root                  *ovn.Table[ovn.OpenVSwitch]
	progress              *ovn.Table[progressRow]
	bridges               *ovn.Table[bridgeRow]
	ports                 *ovn.Table[portRow]
	interfaces            *ovn.Table[interfaceRow]
	global                *ovn.Table[globalRow]
	chassisTable, private *ovn.Table[namedRow]
	bindings              *ovn.Table[bindingRow]
	datapaths             *ovn.Table[datapathRow]

	// The rest belongs to the callbacks.
	local    ovn.OpenVSwitch
	chassis  ovn.UUID
	networks map[string]*networkState
	liveness liveness
	// chassisMissed is set when a namespace was kept for lack of a Chassis row. It is then kept until keepUntil.
	chassisMissed bool
	keepUntil     time.Time
	stopProbes    func()
}

// New makes the extension.
func New() ovn.Extension {
	e := &extension{networks: map[string]*networkState{}}
	e.root = &ovn.Table[ovn.OpenVSwitch]{Database: ovn.Local, Name: "Open_vSwitch", Where: ovn.All(), OnEvent: e.rootChanged}
	e.progress = &ovn.Table[progressRow]{Database: ovn.Local, Name: "Open_vSwitch", Where: ovn.All()}
	e.bridges = &ovn.Table[bridgeRow]{Database: ovn.Local, Name: "Bridge", Where: ovn.All(), OnEvent: e.bridgeChanged}
	e.ports = &ovn.Table[portRow]{Database: ovn.Local, Name: "Port", Where: ovn.All()}
	e.interfaces = &ovn.Table[interfaceRow]{Database: ovn.Local, Name: "Interface", Where: ovn.All(), OnEvent: e.interfaceChanged}
	e.global = &ovn.Table[globalRow]{Database: ovn.Southbound, Name: "SB_Global", Where: ovn.All(), OnEvent: e.globalChanged}
	e.chassisTable = &ovn.Table[namedRow]{Database: ovn.Southbound, Name: "Chassis", OnEvent: e.chassisChanged}
	e.private = &ovn.Table[namedRow]{Database: ovn.Southbound, Name: "Chassis_Private", Optional: true, OnEvent: e.privateChanged}
	e.bindings = &ovn.Table[bindingRow]{Database: ovn.Southbound, Name: "Port_Binding", OnEvent: e.bindingChanged}
	e.datapaths = &ovn.Table[datapathRow]{Database: ovn.Southbound, Name: "Datapath_Binding", OnEvent: e.datapathChanged}
	return e
}

func (*extension) Name() string { return "metadata" }

func (e *extension) Options() []extensions.Option { return e.settings.options() }

func (e *extension) Check() (err error) {
	e.nova, err = nova.New(e.settings.nova, e.settings.timeouts.connect, e.settings.timeouts.server)
	return err
}

func (e *extension) Tables() []ovn.Declaration {
	return []ovn.Declaration{
		e.root.Declare(), e.progress.Declare(), e.bridges.Declare(), e.ports.Declare(), e.interfaces.Declare(),
		e.global.Declare(), e.chassisTable.Declare(), e.private.Declare(), e.bindings.Declare(), e.datapaths.Declare(),
	}
}

func (e *extension) ConsumeAPI(api *ovn.API) {
	e.api = api
	e.served = api.Gauge("networks", "The networks that have a namespace.")
	e.proxy = &proxy{
		nova: e.nova, timeouts: e.settings.timeouts, rates: &e.settings.rates, identify: e.identify, log: api.Log(),
		logLimit:     rate.Sometimes{First: 10, Interval: 10 * time.Second},
		unreachable:  problem{report: func(err error) { api.SetProblem("Nova at "+e.nova.Address, err) }},
		wrongSecret:  problem{report: func(err error) { api.SetProblem("metadata_proxy_shared_secret", err) }},
		requests:     api.Counter("requests", "Requests from guests."),
		refused:      api.Counter("refused", "Requests that were malformed, or whose caller could not be told."),
		limited:      api.Counter("rate_limited", "Requests over a rate limit."),
		novaErrors:   api.Counter("nova_errors", "Requests that Nova did not answer."),
		connsRefused: api.Counter("connections_refused", "Connections over a limit."),
	}
}

func (e *extension) Initialize(ctx context.Context) error {
	s := &e.settings
	statePath := e.api.Host().StatePath
	if s.nova.Secret == "" {
		e.api.SetProblem("signatures", nova.ErrNoSecret)
	}
	s.pidDir = cmp.Or(s.pidDir, filepath.Join(statePath, "external", "pids"))
	socket, err := listenForProbes(ctx, cmp.Or(s.probeSocket, filepath.Join(statePath, "metadata_proxy")), s.probeMode)
	if err != nil {
		return err
	}
	e.stopProbes = answerProbes(socket)
	return nil
}

func (e *extension) Start(context.Context) error {
	e.register()
	e.audit()
	return nil
}

func (e *extension) Stop(context.Context) error {
	if e.liveness.timer != nil {
		e.liveness.timer.Stop()
	}
	var errs []error
	for network, s := range e.networks {
		errs = append(errs, s.stop(network))
	}
	e.nova.Transport.CloseIdleConnections()
	e.stopProbes()
	return errors.Join(errs...)
}

func (e *extension) rootChanged(_ context.Context, event ovn.Event[ovn.OpenVSwitch]) error {
	if event.New == nil || *event.New == e.local {
		return nil
	}
	e.local = *event.New
	own := ovn.Equal("name", e.local.Chassis)
	e.chassisTable.Select(own)
	e.private.Select(own)
	e.register()
	e.audit()
	return nil
}

func (e *extension) bridgeChanged(_ context.Context, event ovn.Event[bridgeRow]) error {
	if event.Old == nil && event.New.Name == e.local.IntegrationBridge() {
		e.audit()
	}
	return nil
}

func (e *extension) chassisChanged(ctx context.Context, event ovn.Event[namedRow]) error {
	id, _, _ := e.chassisTable.Find(func(r namedRow) bool { return r.Name == e.local.Chassis })
	if id != e.chassis {
		if id != "" && (e.chassisMissed || e.chassis != "") {
			e.chassisMissed = false
			e.keepUntil = time.Now().Add(claimTime)
		}
		e.chassisMissed = e.chassisMissed || id == ""
		e.chassis = id
		e.directory.setChassis(id)
		e.selectPorts()
		e.register()
		e.audit()
	}
	if e.private.Exists() {
		return nil
	}
	return e.privateChanged(ctx, event)
}

func (e *extension) reportChassis(present bool) {
	var err error
	if name := e.local.Chassis; name == "" {
		err = errors.New("this host has no name; set external_ids:system-id in the Open_vSwitch table")
	} else if !present {
		err = fmt.Errorf("%s is not in the Southbound database; is ovn-controller running?", name)
	}
	e.api.SetProblem("chassis", err)
}

// selectPorts asks for this host's ports, and for the other ports of their networks.
func (e *extension) selectPorts() {
	var bindings, datapaths []ovn.Condition
	if e.chassis != "" {
		bindings = append(bindings, ovn.Equal("chassis", e.chassis), ovn.Includes("additional_chassis", e.chassis))
	}
	inUse, _ := e.directory.inUse()
	for _, id := range inUse {
		bindings = append(bindings, ovn.Equal("datapath", id))
		datapaths = append(datapaths, ovn.Equal("_uuid", id))
	}
	e.bindings.Select(bindings...)
	e.datapaths.Select(datapaths...)
}

func (e *extension) bindingChanged(_ context.Context, event ovn.Event[bindingRow]) error {
	networks := e.directory.setPort(event)
	if len(networks) > 0 {
		e.selectPorts()
	}
	for _, network := range networks {
		e.schedule(network)
	}
	return nil
}

func (e *extension) datapathChanged(_ context.Context, event ovn.Event[datapathRow]) error {
	network := ""
	if event.Old != nil {
		e.schedule(event.Old.network())
	}
	if event.New != nil {
		network = event.New.network()
	}
	e.directory.setNetwork(event.UUID, network)
	e.schedule(network)
	return nil
}

// identify finds the port in the directory, but believes only its present row: events may be waiting.
func (e *extension) identify(network string, address netip.Addr) (caller, *refusal) {
	if e.api.OutOfTouch(ovn.Southbound) > e.settings.staleLimit {
		return caller{}, errStale
	}
	p, chassis, refused := e.directory.owner(network, address)
	if refused != nil {
		return caller{}, refused
	}
	row, ok := e.bindings.Get(p.id)
	m, owns := row.addresses()[address]
	if !ok || !owns || row.Datapath != p.row.Datapath || !row.isGuestOn(chassis) || !row.identity().Valid() {
		return caller{}, errUnknown
	}
	who := caller{Identity: row.identity(), port: p.id, requestCount: p.requestCount}
	if e.settings.pinNeighbours {
		who.mac = m
	}
	return who, nil
}
