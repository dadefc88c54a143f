package control

import (
	"net/http"
	"time"
)

// The routes of the OVN monitor.
const (
	RouteMonitorStatus  = "/v1/monitor/status"
	RouteMonitorPorts   = "/v1/monitor/ports"
	RouteMonitorAgents  = "/v1/monitor/agents"
	RouteMonitorChassis = "/v1/monitor/chassis"
)

// Watching stands for Ready on a monitor that has no sink, and so reports to nobody.
const Watching = "watching"

// MonitorStatus is the OVN monitor's health.
type MonitorStatus struct {
	Version       string   `json:"version"`
	Host          string   `json:"host"`
	PID           int      `json:"pid"`
	State         string   `json:"state"`
	Problems      []string `json:"problems"`
	UptimeSeconds float64  `json:"uptime_seconds"`
	// HoldsLock is false on a standby, and on a monitor that has no sink.
	HoldsLock   bool            `json:"holds_lock"`
	Northbound  MonitorDatabase `json:"northbound"`
	Southbound  MonitorDatabase `json:"southbound"`
	NbCfg       int64           `json:"nb_cfg"`
	Ports       int             `json:"ports"`
	ActivePorts int             `json:"active_ports"`
	Sinks       []MonitorSink   `json:"sinks"`
}

// MonitorDatabase is how a database is reached, and whether it is.
type MonitorDatabase struct {
	Endpoints []string `json:"endpoints"`
	// The files for ssl: endpoints, by their absolute paths.
	PrivateKeyFile  string `json:"private_key_file,omitzero"`
	CertificateFile string `json:"certificate_file,omitzero"`
	CACertFile      string `json:"ca_cert_file,omitzero"`
	Connected       bool   `json:"connected"`
	// Endpoint is the one in use.
	Endpoint string `json:"endpoint,omitempty"`
	// Loaded is false until the first connection.
	Loaded bool `json:"loaded"`
}

// MonitorSink is the state of the reports to "neutron" or "nova". Its counters start with the monitor.
type MonitorSink struct {
	Name string `json:"name"`
	// Pending counts the ports still to be reported or checked. On a standby, those that it would report.
	Pending   int    `json:"pending"`
	Delivered uint64 `json:"delivered"`
	// Dropped counts the reports that the receiver refused for good, or that grew too old.
	Dropped uint64 `json:"dropped"`
	// Failures counts the requests that failed, and were tried again.
	Failures uint64 `json:"failures"`
	Problem  string `json:"problem"`
}

// LogicalPort is a Logical_Switch_Port.
type LogicalPort struct {
	ID string `json:"id"`
	// Status is PortActive or PortDown.
	Status      string `json:"status"`
	Enabled     bool   `json:"enabled"`
	Type        string `json:"type"`
	NetworkID   string `json:"network_id"`
	DeviceOwner string `json:"device_owner"`
	DeviceID    string `json:"device_id"`
	// Chassis has claimed the port, and runs on Host.
	Chassis string `json:"chassis"`
	Host    string `json:"host"`
}

// NetworkAgent is an entry of the agent cache. The first fields are named as in Neutron's API.
type NetworkAgent struct {
	ID               string    `json:"id"`
	Type             string    `json:"agent_type"`
	Host             string    `json:"host"`
	AvailabilityZone string    `json:"availability_zone"`
	Alive            bool      `json:"alive"`
	AdminStateUp     bool      `json:"admin_state_up"`
	Binary           string    `json:"binary"`
	Description      string    `json:"description"`
	Heartbeat        time.Time `json:"heartbeat_timestamp,omitzero"`

	Chassis string `json:"chassis"`
	// NbCfg is the last value of that counter which the agent has answered.
	NbCfg int64 `json:"nb_cfg"`
	// Left is true if its chassis has gone from the database.
	Left bool `json:"left"`
}

// Chassis is a host of an OVN cloud.
type Chassis struct {
	Name              string   `json:"name"`
	Hostname          string   `json:"hostname"`
	Physnets          []string `json:"physnets"`
	Gateway           bool     `json:"gateway"`
	AvailabilityZones []string `json:"availability_zones"`
}

// Monitor answers the OVN monitor's socket. An error says why there is no answer yet.
type Monitor interface {
	Status() MonitorStatus
	Ports() ([]LogicalPort, error)
	Agents() ([]NetworkAgent, error)
	Chassis() ([]Chassis, error)
}

// MonitorRoutes returns the routes of the OVN monitor.
func MonitorRoutes(m Monitor) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET "+RouteMonitorStatus, answer(m.Status))
	mux.Handle("GET "+RouteMonitorPorts, listOnceLoaded(m.Ports))
	mux.Handle("GET "+RouteMonitorAgents, listOnceLoaded(m.Agents))
	mux.Handle("GET "+RouteMonitorChassis, listOnceLoaded(m.Chassis))
	return mux
}

func listOnceLoaded[T any](get func() ([]T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		list, err := get()
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		if list == nil {
			list = []T{}
		}
		answer(func() []T { return list })(w, r)
	}
}
