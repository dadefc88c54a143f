package control

import (
	"context"
	"net/http"
)

// OVNAgentStatus is the OVN agent's health.
type OVNAgentStatus struct {
	Version string `json:"version"`
	Host    string `json:"host"`
	PID     int    `json:"pid"`
	State   string `json:"state"`
	// Ready is true while every database is connected, and every extension has synced.
	Ready         bool           `json:"ready"`
	Problems      []string       `json:"problems"`
	UptimeSeconds float64        `json:"uptime_seconds"`
	Databases     []OVNDatabase  `json:"databases"`
	Extensions    []OVNExtension `json:"extensions"`
}

// OVNDatabase is the state of a database that some extension needs.
type OVNDatabase struct {
	Name      string `json:"name"`
	Connected bool   `json:"connected"`
	Endpoint  string `json:"endpoint,omitempty"`
	Problem   string `json:"problem,omitempty"`
	// Rows counts those that the agent holds.
	Rows int `json:"rows"`
	// Connections counts those that have been made since the start.
	Connections uint64 `json:"connections"`
}

// OVNExtension is the state of an enabled extension of the OVN agent.
type OVNExtension struct {
	Name string `json:"name"`
	// State is Syncing, Ready or Degraded.
	State string `json:"state"`
	// Synced is true once it has started, and has had its first events and tasks.
	Synced   bool     `json:"synced"`
	Problems []string `json:"problems"`
	Queued   int      `json:"queued"`
	Failures uint64   `json:"failures"`
	Metrics  []Metric `json:"metrics,omitempty"`
}

// OVNAgentRoutes returns the routes of the OVN agent.
func OVNAgentRoutes(status func() OVNAgentStatus) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET "+routeStatus, answer(status))
	return mux
}

// OVNAgentStatus asks the OVN agent for its health.
func (c *Client) OVNAgentStatus(ctx context.Context) (OVNAgentStatus, error) {
	return Get[OVNAgentStatus](ctx, c, routeStatus)
}
