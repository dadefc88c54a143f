package neutron

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/source/extbus"
	"github.com/l2agent/l2agent/internal/source/oslo"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	// minReportTimeout keeps a very short report_interval from giving up on every answer.
	minReportTimeout = 10 * time.Second
	// agentDownTime is the default silence after which the server takes an agent for dead.
	agentDownTime = 75 * time.Second
	// entriesPause is the longest that a change to the extensions' entries waits for its report.
	entriesPause = time.Second
	// maxConfigurations is the width of the server's column for an agent's configurations.
	maxConfigurations = 4095
)

// agentState is the state of the heartbeat.
type agentState struct {
	host source.HostStatus
	// due is when the next report goes out; zero means now.
	due      time.Time
	failures int
	// accepted is when the server last took a report.
	accepted time.Time
	// starts counts the reasons to send start_flag, after the first; announced is how many of all have been sent.
	starts, announced int
	// entries holds what extensions report, and entriesErr why that was left out.
	entries    extbus.Entries
	entriesErr error
}

func (a *agentState) retryNow() { a.due, a.failures = time.Time{}, 0 }

// setEntries brings the next report forward. The pause keeps an extension that changes its entries often from flooding the server.
func (a *agentState) setEntries(entries extbus.Entries) {
	a.entries = entries
	if soon := time.Now().Add(entriesPause); soon.Before(a.due) {
		a.due = soon
	}
}

func (a *agentState) setHost(host source.HostStatus, tunnels bool) {
	old := a.host
	a.host = host
	if tunnels && host.SwitchRestarts > old.SwitchRestarts {
		a.starts++
	}
	// The server binds ports by these, so they do not wait for the timer.
	if host.SwitchUp != old.SwitchUp || !slices.Equal(host.DatapathTypes, old.DatapathTypes) ||
		!slices.Equal(host.InterfaceTypes, old.InterfaceTypes) {
		a.retryNow()
	}
}

type stateArgs struct {
	Outer struct {
		State stateReport `json:"agent_state"`
	} `json:"agent_state"`
	Time string `json:"time"`
}

type stateReport struct {
	Binary         string            `json:"binary"`
	Host           string            `json:"host"`
	Topic          string            `json:"topic"`
	AgentType      string            `json:"agent_type"`
	UUID           string            `json:"uuid"`
	Configurations configurations    `json:"configurations"`
	Versions       map[string]string `json:"resource_versions,omitempty"`
	// StartFlag is left out rather than false: its presence alone makes the server sync with Placement.
	StartFlag bool `json:"start_flag,omitempty"`
}

type configurations struct {
	BridgeMappings    map[string]string      `json:"bridge_mappings"`
	TunnelTypes       []resource.NetworkType `json:"tunnel_types"`
	TunnelingIP       *netip.Addr            `json:"tunneling_ip"`
	IntegrationBridge string                 `json:"integration_bridge"`
	DatapathType      string                 `json:"datapath_type"`
	Capabilities      struct {
		DatapathTypes  []string `json:"datapath_types"`
		InterfaceTypes []string `json:"iface_types"`
	} `json:"ovs_capabilities"`
	VhostUserSocketDir string   `json:"vhostuser_socket_dir"`
	L2Population       bool     `json:"l2_population"`
	ARPResponder       bool     `json:"arp_responder_enabled"`
	LogHeartbeats      bool     `json:"log_agent_heartbeats"`
	Extensions         []string `json:"extensions"`
	Devices            int      `json:"devices"`

	DistributedRouting bool `json:"enable_distributed_routing"`
	InDistributedMode  bool `json:"in_distributed_mode"`

	HybridPlug bool `json:"ovs_hybrid_plug"`
	// SmartNIC names what this agent does not do.
	SmartNIC bool `json:"baremetal_smartnic"`

	Bandwidths          map[string]config.Directions   `json:"resource_provider_bandwidths"`
	Hypervisors         map[string]string              `json:"resource_provider_hypervisors"`
	Inventory           config.Inventory               `json:"resource_provider_inventory_defaults"`
	PacketsByDirection  map[string]config.Directions   `json:"resource_provider_packet_processing_with_direction"`
	PacketsAnyDirection map[string]config.AnyDirection `json:"resource_provider_packet_processing_without_direction"`
	PacketsInventory    config.Inventory               `json:"resource_provider_packet_processing_inventory_defaults"`

	// added holds the entries of extensions.
	added extbus.Entries
}

// MarshalJSON puts the extensions' entries among the agent's own.
func (c configurations) MarshalJSON() ([]byte, error) {
	type plain configurations
	own, err := json.Marshal(plain(c))
	if err != nil || len(c.added) == 0 {
		return own, err
	}
	all := maps.Clone(c.added)
	if err := json.Unmarshal(own, &all); err != nil {
		return nil, err
	}
	return json.Marshal(all)
}

// add takes the extensions' entries, if the server has room for them. It refuses a longer report, and then takes the agent for dead.
func (c *configurations) add(entries extbus.Entries) error {
	c.added = entries
	text, _ := json.Marshal(c) // The call meets the same fault, and reports it.
	if size := extbus.StoredSize(text); len(entries) > 0 && size > maxConfigurations {
		c.added = nil
		return fmt.Errorf("the extensions' entries are left out of the state report, as it would take %d bytes, and the server keeps %d; shorten them", size, maxConfigurations)
	}
	return nil
}

// isOwnKey reports whether the agent has a key in its configurations.
func isOwnKey(key string) bool {
	var own extbus.Entries
	text, _ := json.Marshal(configurations{})
	_ = json.Unmarshal(text, &own)
	return own[key] != nil
}

// list makes an empty slice encode as [], since the server iterates over it.
func list[T any](items []T) []T { return append([]T{}, items...) }

func describe(cfg *config.Config, host source.HostStatus) configurations {
	provider := cfg.OVS.ResourceProvider
	c := configurations{
		BridgeMappings:     map[string]string{},
		TunnelTypes:        list(cfg.Agent.TunnelTypes),
		IntegrationBridge:  cfg.OVS.IntegrationBridge,
		DatapathType:       cfg.OVS.DatapathType,
		VhostUserSocketDir: cfg.OVS.VhostUserSocketDir,
		L2Population:       cfg.Agent.L2Population,
		ARPResponder:       cfg.Agent.L2Population && cfg.Agent.ARPResponder,
		LogHeartbeats:      cfg.Agent.LogAgentHeartbeats,
		Extensions:         list(cfg.Agent.Extensions),
		Devices:            host.Devices,
		DistributedRouting: cfg.Agent.DistributedRouting,
		HybridPlug:         cfg.SecurityGroup.Hybrid(),

		Bandwidths:          provider.Bandwidths,
		Hypervisors:         provider.Hypervisors,
		Inventory:           provider.InventoryDefaults,
		PacketsByDirection:  provider.PacketProcessingWithDirection,
		PacketsAnyDirection: provider.PacketProcessingWithoutDirection,
		PacketsInventory:    provider.PacketProcessingInventoryDefaults,
	}
	c.Capabilities.DatapathTypes = list(host.DatapathTypes)
	c.Capabilities.InterfaceTypes = list(host.InterfaceTypes)
	for _, m := range cfg.OVS.BridgeMappings {
		c.BridgeMappings[m.PhysicalNetwork] = m.Bridge
	}
	if cfg.OVS.LocalIP.IsValid() {
		c.TunnelingIP = &cfg.OVS.LocalIP
	}
	return c
}

func (s *Source) nextHeartbeat(a *alarm) job {
	state, interval := &s.state, s.cfg.Agent.ReportInterval
	if interval <= 0 || !state.host.SwitchUp || !a.due(state.due) {
		return nil
	}
	state.due = a.now.Add(interval)
	args := stateArgs{Time: a.now.UTC().Format("2006-01-02T15:04:05.000000")}
	report := &args.Outer.State
	*report = stateReport{
		// The server knows the agent by these names, whatever the program is called.
		Binary: "neutron-openvswitch-agent", AgentType: "Open vSwitch agent",
		Host: s.cfg.Host, Topic: "N/A", UUID: oslo.NewUUID(),
		Configurations: describe(s.cfg, state.host),
		StartFlag:      state.announced <= state.starts,
	}
	report.Configurations.InDistributedMode = s.dvr.known()
	state.entriesErr = report.Configurations.add(state.entries)
	if state.accepted.IsZero() {
		report.Versions = noConversions
	}
	synced, starts := state.host.Synced, state.starts
	return func(ctx context.Context) {
		var answer string
		err := s.callWithin(ctx, max(interval, minReportTimeout), oslo.Target{Topic: reportsTopic, Version: "1.2"}, "report_state", args, &answer)
		s.update(func() {
			now := time.Now()
			if err != nil || answer == "" {
				if err == nil {
					s.log.Warn("the server ignored a state report as older than itself; if this repeats, check the clocks")
				}
				if again := now.Add(retryAfter(state.failures)); again.Before(state.due) {
					state.due = again
				}
				state.failures++
				return
			}
			if synced {
				state.announced = starts + 1
			}
			s.reportAccepted(answer, now)
		})
	}
}

func (s *Source) reportAccepted(answer string, now time.Time) {
	state := &s.state
	first := state.accepted.IsZero()
	silence := now.Sub(state.accepted)
	state.accepted = now
	state.failures = 0
	switch {
	case first:
		// All that we know was pulled just now, so even "revived" calls for nothing more.
	case answer == "new":
		// The agent was deleted, and its host's segments with it.
		state.starts++
		state.retryNow()
		s.resync("the server had forgotten this agent")
	case answer == "revived", silence > max(agentDownTime, 5*s.cfg.Agent.ReportInterval/2):
		// After such a silence, "revived" may have been the answer to a report that timed out.
		s.resync("the server had taken this agent for dead")
	}
}
