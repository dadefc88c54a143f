// Package rpc is Neutron's message bus, as extensions.API.Bus lends it to an extension. Package resource, below it,
// has what the agent learns there.
package rpc

import (
	"context"
	"encoding/json"
)

// Target names the receivers of a message, in the terms of oslo.messaging.
type Target struct {
	Topic string
	// Server narrows the topic to one host's listener.
	Server string
	// Fanout sends a cast to every listener of the topic.
	Fanout    bool
	Namespace string
	// Version is "major.minor"; empty means 1.0.
	Version string
}

// Handler serves one method. Its arguments are a JSON object, and its result is JSON or nil.
type Handler func(ctx context.Context, args json.RawMessage) (json.RawMessage, error)

// Bus is the message bus that the agent is on. It is safe for concurrent use.
//
// While there is no connection, Call and Cast wait for one until their context ends. They send once: after
// an error the request may or may not have been carried out. If the context has no deadline,
// rpc_response_timeout applies from the sending. Arguments are a JSON object, or nil for none.
//
// It gains methods over time, so a stand-in for tests has to embed it.
type Bus interface {
	// Call asks one receiver and waits for its result.
	Call(ctx context.Context, to Target, method string, args json.RawMessage) (json.RawMessage, error)
	// Cast returns once the broker has the message.
	Cast(ctx context.Context, to Target, method string, args json.RawMessage) error
	// Serve listens on a topic of the caller's own, for what is sent to all, to any or to this host, until
	// ctx ends. It lasts through reconnections. Of at, only Topic, Namespace and Version count. A topic
	// that the agent or another caller is serving is refused. Otherwise Serve blocks, and returns nil.
	//
	// Casts are handled one at a time, and calls concurrently. A handler's error or panic reaches a caller
	// as a RuntimeError.
	Serve(ctx context.Context, at Target, methods map[string]Handler) error

	// mustEmbed keeps a new method from breaking the build of a stand-in.
	mustEmbed()
}
