// Package config reads each program's settings: Neutron's options, in the syntax and with the precedence
// of oslo.config.
//
// Every option is declared once, in the table of a [Program], which drives parsing, validation, the
// report behind --check-config and the manual. A loaded Config is not changed by anything but Section.
package config

import (
	"net/netip"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/audit"
	"github.com/l2agent/l2agent/rpc/resource"
)

// Config holds the settings, typed and validated. What is not in the program's table stays zero.
type Config struct {
	Host      string
	StatePath string

	Log           Log
	RPC           RPC
	Rabbit        Rabbit
	OVS           OVS
	Agent         Agent
	SecurityGroup SecurityGroup
	Standalone    Standalone
	OVN           OVN
	Nova          Nova
	Monitoring    Monitoring

	// CheckConfig is set by --check-config: print Report and exit.
	CheckConfig bool
	// DryRun is set by --dry-run: nothing may be changed on the switch or the server.
	DryRun bool
	// JSON is set by --json, which goes with either.
	JSON bool
	// Files lists the files that were read, in order.
	Files []string
	// Warnings holds what looks like a mistake but does not stop the agent. Section adds to it.
	Warnings []string
	// Differences is for those who come from the Python program.
	Differences []Difference

	settings *settings
	// otherLoggers are those of Log.ConfigFile that the program does not log to.
	otherLoggers []audit.Option
}

// RPC holds the messaging options of [DEFAULT].
type RPC struct {
	// TransportURL holds passwords: never log it. Its query has already been applied to Rabbit.
	TransportURL                        string
	ControlExchange                     string
	ResponseTimeout, ResponseMaxTimeout time.Duration
	// ResourcesProcessingStep is the number of ports in one status call.
	ResourcesProcessingStep int
	PingEnabled             bool
}

// Rabbit holds [oslo_messaging_rabbit], with the overrides from the query of transport_url.
type Rabbit struct {
	SSL bool
	// SSLMinVersion is a version constant of crypto/tls, or zero for the default.
	SSLMinVersion                      uint16
	SSLKeyFile, SSLCertFile, SSLCAFile string
	SSLEnforceHostnameVerification     bool

	// LoginMethod is "AMQPLAIN", "PLAIN" or "EXTERNAL".
	LoginMethod string
	// HeartbeatTimeout is zero to leave the choice to the broker.
	HeartbeatTimeout time.Duration

	// FailoverStrategy is "round-robin" or "shuffle".
	FailoverStrategy                         string
	ReconnectDelay, ReconnectSplay           time.Duration
	RetryInterval, RetryBackoff, IntervalMax time.Duration
	// MissingConsumerRetryTimeout bounds the attempts to deliver a reply whose queue is gone.
	MissingConsumerRetryTimeout time.Duration
	PrefetchCount               int
	CancelOnFailover            bool

	DurableQueues, AutoDelete, HAQueues bool
	// TransientQueuesTTL is zero for no expiry.
	TransientQueuesTTL                                               time.Duration
	QuorumQueue, TransientQuorumQueue, StreamFanout                  bool
	QuorumDeliveryLimit, QuorumMaxMemoryLength, QuorumMaxMemoryBytes int

	// UseQueueManager names transient queues after Hostname and ProcessName.
	UseQueueManager       bool
	Hostname, ProcessName string
}

// OVS holds [ovs].
type OVS struct {
	IntegrationBridge, TunnelBridge    string
	IntPeerPatchPort, TunPeerPatchPort string
	// LocalIP is the zero value when it is not set.
	LocalIP netip.Addr
	// TunnelsFromAnyAddress is no option. The test kit sets it, as the dummy datapath of Open vSwitch 3.1 cannot route from a given one.
	TunnelsFromAnyAddress bool
	// BridgeMappings is in the operator's order.
	BridgeMappings     []Mapping
	DatapathType       string
	VhostUserSocketDir string
	BridgeMACTableSize int
	TrunkEnabled       bool

	IGMPSnooping, IGMPFlood, IGMPFloodReports, IGMPFloodUnregistered bool

	// RunDir holds the switch's sockets: $OVS_RUNDIR, or /var/run/openvswitch.
	RunDir string
	// OVSDBConnection is unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT.
	OVSDBConnection                        string
	SSLKeyFile, SSLCertFile, SSLCACertFile string
	OVSDBTimeout                           time.Duration

	OFListenAddress                                       netip.Addr
	OFListenPort                                          uint16
	OFConnectTimeout, OFRequestTimeout, OFInactivityProbe time.Duration

	ResourceProvider ResourceProvider
}

// Mapping ties a physical network to the bridge that reaches it.
type Mapping struct {
	PhysicalNetwork, Bridge string
}

// ResourceProvider holds what the agent reports for Placement. The maps are never nil, and marshal to
// the JSON that the server expects.
type ResourceProvider struct {
	// Bandwidths is in kbit/s, by bridge or by TunnelledNetworkName.
	Bandwidths map[string]Directions
	// Hypervisors has an entry for each mapped bridge and for TunnelledNetworkName if that has a bandwidth.
	Hypervisors       map[string]string
	InventoryDefaults Inventory
	// The packet rates are in kpps, by hypervisor. At most one of the two has entries.
	PacketProcessingWithDirection     map[string]Directions
	PacketProcessingWithoutDirection  map[string]AnyDirection
	PacketProcessingInventoryDefaults Inventory
	TunnelledNetworkName              string

	defaultHypervisor string
}

// Directions is a capacity each way; nil means that none is reported.
type Directions struct {
	Egress  *int64 `json:"egress"`
	Ingress *int64 `json:"ingress"`
}

// AnyDirection is a capacity that both directions share.
type AnyDirection struct {
	Any *int64 `json:"any"`
}

// Inventory holds the fields of a Placement inventory; nil means that a field is not reported.
type Inventory struct {
	AllocationRatio *float64 `json:"allocation_ratio,omitempty"`
	MinUnit         *int64   `json:"min_unit,omitempty"`
	MaxUnit         *int64   `json:"max_unit,omitempty"`
	Reserved        *int64   `json:"reserved,omitempty"`
	StepSize        *int64   `json:"step_size,omitempty"`
}

// Agent holds [agent].
type Agent struct {
	TunnelTypes                []resource.NetworkType
	VXLANUDPPort               uint16
	L2Population, ARPResponder bool
	DontFragment, TunnelCsum   bool
	// DSCP marks the outer header of tunnels, unless DSCPInherit is set.
	DSCP                   resource.OptionalByte
	DSCPInherit            bool
	ExplicitlyEgressDirect bool
	DistributedRouting     bool

	DropFlowsOnStart, DeleteForeignFlows bool

	Extensions, RequiredExtensions []string
	OptionalExtensions             []string
	ExternalExtensions             []string
	ExtensionTimeout               time.Duration
	L2PopGracePeriod               time.Duration

	PollingInterval time.Duration
	// FullSyncInterval is zero for no timed resync.
	FullSyncInterval time.Duration
	// SavedStateMaxAge is zero for no saved state.
	SavedStateMaxAge time.Duration
	// ReportInterval is zero for no periodic reports.
	ReportInterval     time.Duration
	LogAgentHeartbeats bool
	QuittingRPCTimeout time.Duration
}

// SecurityGroup holds [securitygroup].
type SecurityGroup struct {
	// FirewallDriver is the driver's short name, such as "noop", however it was written. If it is empty,
	// only the ports that list security groups are filtered by them, which only a standalone host may choose.
	FirewallDriver      string
	Enable              bool
	PermittedEthertypes []uint16
}

// Enforced reports whether security groups have any effect on this host.
func (s SecurityGroup) Enforced() bool { return s.Enable && s.FirewallDriver != "noop" }

// Hybrid reports whether the driver is iptables_hybrid, under which Nova puts a Linux bridge before each guest.
func (s SecurityGroup) Hybrid() bool { return s.FirewallDriver == hybridDriver }

// Standalone holds [standalone].
type Standalone struct {
	// Path is a YAML file or a folder of them. If it is empty, the desired state comes from Neutron.
	Path string
}
