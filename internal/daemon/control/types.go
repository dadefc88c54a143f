// Package control is the socket behind agentctl: HTTP with JSON, on a Unix socket that only the agent's
// user can open. The routes and the JSON names are a promise: add to them, and never change them.
package control

// SocketName is the socket's name within state_path.
const SocketName = "l2agent.sock"

// The states of the agent.
const (
	// Starting means that the switch has not been set up yet.
	Starting = "starting"
	// Syncing means that the first pass over the ports has not ended. Flows from before stay in force.
	Syncing = "syncing"
	Ready   = "ready"
	// Degraded means that the agent is at work but has Problems.
	Degraded = "degraded"
)

// Status is the agent's health.
type Status struct {
	Version string `json:"version"`
	Host    string `json:"host"`
	PID     int    `json:"pid"`
	State   string `json:"state"`
	// Synced is true once the first pass has ended and every extension has synced, but not on saved state.
	Synced        bool     `json:"synced"`
	Problems      []string `json:"problems"`
	UptimeSeconds float64  `json:"uptime_seconds"`
	Source        Source   `json:"source"`
	Ports         int      `json:"ports"`
	ActivePorts   int      `json:"active_ports"`
	Bridges       []Bridge `json:"bridges"`
	// Passes counts the passes of the loop. BusySeconds is the time that they took, less their waits for the switch.
	Passes      uint64  `json:"passes"`
	BusySeconds float64 `json:"busy_seconds"`
	// Findings is what the agent's own watch of the host has found. The faults are among the Problems too.
	Findings []Finding `json:"findings,omitempty"`
}

// Source is the state of the link to the server, or of the files.
type Source struct {
	// Kind is "neutron" or "standalone".
	Kind  string `json:"kind"`
	Ready bool   `json:"ready"`
	// Dropped counts the messages or files that were refused.
	Dropped uint64 `json:"dropped"`
	// SavedStateAgeSeconds is set while the agent runs on saved state.
	SavedStateAgeSeconds *float64 `json:"saved_state_age_seconds,omitempty"`
}

// Bridge is the state of one bridge. Its counters start with the agent.
type Bridge struct {
	Name string `json:"name"`
	// Role is "integration", "tunnel", "physical", "trunk" or "ancillary".
	Role      string `json:"role"`
	Connected bool   `json:"connected"`
	// Flows counts the wanted flows; Missing, those of them that are not installed.
	Flows   int    `json:"flows"`
	Missing int    `json:"missing"`
	Stale   int    `json:"stale"`
	Foreign int    `json:"foreign"`
	Added   uint64 `json:"flows_added"`
	Deleted uint64 `json:"flows_deleted"`
	Drift   uint64 `json:"drift"`
}

// The states of a port.
const (
	// PortBuild means that the port is on its way to being wired.
	PortBuild  = "BUILD"
	PortActive = "ACTIVE"
	// PortDown means that the port is not meant to be wired.
	PortDown = "DOWN"
	// PortError means that wiring the port failed, and is being tried again.
	PortError = "ERROR"
)

// Port is the state of a port that is plugged in on this host.
type Port struct {
	ID        string `json:"id"`
	Interface string `json:"interface"`
	OFPort    int    `json:"ofport"`
	State     string `json:"state"`
	// Reason says why the port is not ACTIVE, and that it runs on saved state.
	Reason         string `json:"reason,omitempty"`
	MAC            string `json:"mac_address,omitempty"`
	Network        string `json:"network_id,omitempty"`
	NetworkType    string `json:"network_type,omitempty"`
	SegmentationID uint32 `json:"segmentation_id,omitempty"`
	LocalVLAN      int    `json:"local_vlan,omitempty"`
	// SavedState is true until the Source has answered for a port that runs on saved state.
	SavedState bool `json:"saved_state,omitempty"`

	// These are only in answers that describe ports. DeviceID names an instance or a router.
	Name     string `json:"name,omitempty"`
	DeviceID string `json:"device_id,omitempty"`
	Project  string `json:"project_id,omitempty"`
	Link     *Link  `json:"link,omitempty"`
}

// Link is the state of a port's interface. The counters are the switch's, so it receives what a guest sends.
type Link struct {
	// State is "up", "down", or empty where the switch cannot tell.
	State     string `json:"state,omitempty"`
	MTU       int    `json:"mtu,omitempty"`
	RxPackets int    `json:"rx_packets"`
	TxPackets int    `json:"tx_packets"`
	RxBytes   int    `json:"rx_bytes"`
	TxBytes   int    `json:"tx_bytes"`
	RxDropped int    `json:"rx_dropped"`
	TxDropped int    `json:"tx_dropped"`
}

// Extension is the state of an enabled extension.
type Extension struct {
	Name string `json:"name"`
	// State is Syncing, Ready or Degraded.
	State    string `json:"state"`
	Problem  string `json:"problem,omitempty"`
	Required bool   `json:"required"`
	// BypassesFilters is true if it has declared that its flows can lead traffic round the firewall or port security.
	BypassesFilters bool `json:"bypasses_filters"`
	// Cookie is a value and a mask, as ovs-ofctl takes them.
	Cookie string `json:"cookie"`
	Flows  int    `json:"flows"`
	// Conflicts counts its flows that wait for another's to go.
	Conflicts int      `json:"conflicts"`
	Queued    int      `json:"queued"`
	Failures  uint64   `json:"failures"`
	Metrics   []Metric `json:"metrics,omitempty"`
	Owns      []Owned  `json:"owns,omitempty"`
}

// Owned is something that an extension has on the switch, besides flows.
type Owned struct {
	// Kind is "bridge", "port", "mirror", "vlan" or "zones". The last two are on no one bridge.
	Kind   string `json:"kind"`
	Bridge string `json:"bridge,omitempty"`
	Name   string `json:"name"`
}

// The types of a Metric.
const (
	Counter = "counter"
	Gauge   = "gauge"
)

// Metric is a number that an extension keeps.
type Metric struct {
	Name  string  `json:"name"`
	Help  string  `json:"help"`
	Type  string  `json:"type"`
	Value float64 `json:"value"`
}

// NewMetric describes a counter, or else a gauge.
func NewMetric(name, help string, counter bool, value float64) Metric {
	if counter {
		return Metric{name, help, Counter, value}
	}
	return Metric{name, help, Gauge, value}
}

// Unchecked is the state of one of our flows when no agent is there to say whether it is wanted.
const Unchecked = "unchecked"

// Flow is a flow on the switch.
type Flow struct {
	Bridge    string `json:"bridge"`
	Table     int    `json:"table"`
	TableName string `json:"table_name"`
	Priority  int    `json:"priority"`
	Match     string `json:"match"`
	Actions   string `json:"actions"`
	// Cookie is in hexadecimal, as JSON's numbers cannot hold it.
	Cookie          string  `json:"cookie"`
	IdleTimeout     int     `json:"idle_timeout,omitempty"`
	HardTimeout     int     `json:"hard_timeout,omitempty"`
	Packets         uint64  `json:"packets"`
	Bytes           uint64  `json:"bytes"`
	DurationSeconds float64 `json:"duration_seconds"`
	// Owner is empty for a foreign flow.
	Owner string `json:"owner"`
	// State is "wanted", "learned", "stale", "foreign" or Unchecked.
	State string `json:"state"`
	// Port and Network are the ids of what the flow serves, if it serves one.
	Port    string `json:"port,omitempty"`
	Network string `json:"network_id,omitempty"`
	// Serves describes each scope that wants the flow, such as "port web1".
	Serves []string `json:"serves,omitempty"`
}

// FlowQuery narrows a dump. Empty fields match everything.
type FlowQuery struct {
	Bridge, Owner string
	// Table is a number or a name.
	Table string
	// Port is an id or its start, a name, an address, an instance, an interface or an ofport.
	Port string
	// Stale takes only the flows that are ours and not wanted.
	Stale bool
}
