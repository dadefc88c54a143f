package control

import (
	"context"
	"time"
)

const routeEvents = "/v1/events"

// The kinds of Event about one thing, which its ID names.
const (
	EventPort = "port"
	// EventPolicy is about a port's QoS policy, and EventFlows about the flows that an extension has for a port.
	EventPolicy = "policy"
	EventFlows  = "flows"
	// EventGroup is about a security group's rules, and EventMembers about the addresses in a group that a rule names.
	EventGroup   = "security_group"
	EventMembers = "members"
	// EventNetwork is about what other hosts have on it.
	EventNetwork = "network"
	EventTunnel  = "tunnel"
)

// The kinds of Event that may bear on any port.
const (
	EventAgent   = "agent"
	EventSwitch  = "switch"
	EventSource  = "source"
	EventDrift   = "drift"
	EventForeign = "foreign"
	EventFault   = "fault"
)

// Event is an entry of the agent's history.
type Event struct {
	Version int `json:"version"`
	// Sequence grows from each event to the next.
	Sequence int64     `json:"sequence"`
	Time     time.Time `json:"time"`
	Kind     string    `json:"kind"`
	ID       string    `json:"id,omitempty"`
	What     string    `json:"what"`
	// Changes has the first few, and MoreChanges counts the rest.
	Changes     []Change `json:"changes,omitempty"`
	MoreChanges int      `json:"more_changes,omitempty"`
	// Requests holds Neutron's ids of the requests that led to it.
	Requests     []string `json:"request_ids,omitempty"`
	FlowsAdded   int      `json:"flows_added,omitempty"`
	FlowsDeleted int      `json:"flows_deleted,omitempty"`
	// Aliases is what else a port went by.
	Aliases []string `json:"aliases,omitempty"`
	// Related holds a port's network and groups or, for members, the groups whose rules name them.
	Related []string `json:"related,omitempty"`
	// Skipped counts the events of this kind before it that were not kept, as they came too fast.
	Skipped int `json:"skipped,omitempty"`
}

// Change is a field, rule, address or flow that has come, gone or changed. Was and Now are for people, and empty for nothing.
type Change struct {
	Item string `json:"item"`
	Was  string `json:"was,omitempty"`
	Now  string `json:"now,omitempty"`
}

// present is the text of an item that has no value, such as an address.
const present = "present"

func (c Change) String() string {
	value := func(text string) string {
		if text == present {
			return ""
		}
		return ": " + text
	}
	switch {
	case c.Was == "":
		return "+ " + c.Item + value(c.Now)
	case c.Now == "":
		return "- " + c.Item + value(c.Was)
	}
	return c.Item + ": " + c.Was + " -> " + c.Now
}

// EventQuery narrows the history. Empty fields match everything.
type EventQuery struct {
	Since time.Time `json:"since,omitzero"`
	// After is the Sequence of the last event that the client has.
	After int64 `json:"after,omitempty"`
	// Port is named as in a FlowQuery, and may have gone.
	Port string `json:"port,omitempty"`
}

// Events asks for the history, oldest first.
func (c *Client) Events(ctx context.Context, q EventQuery) ([]Event, error) {
	return post[[]Event](ctx, c, routeEvents, q)
}
