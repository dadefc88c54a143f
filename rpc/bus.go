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
	// Mandatory makes a cast that no queue takes fail with [ErrNoListener], as a call does. Otherwise it is lost
	// without an error, as when the broker is back before the server. A fanout cannot be mandatory.
	Mandatory bool
}

// Handler serves one method. Its arguments are a JSON object, and its result is JSON or nil.
type Handler func(ctx context.Context, args json.RawMessage) (json.RawMessage, error)

// Listener describes a topic to serve.
type Listener struct {
	// Target gives the Topic, Namespace and Version.
	Target  Target
	Methods map[string]Handler
	// FanoutOnly leaves out what is sent to any listener or to this host, and the lasting queues for that.
	// Such a listener may share its topic with others.
	FanoutOnly bool
	// Keep is for fanouts that the server cannot repeat. The broker keeps them for up to a week while the agent is
	// stopped or cut off, and until their handler has returned, so one may come twice. It needs OnLoss.
	Keep bool
	// OnLoss is called, in order with the casts, where kept fanouts may have been lost all the same: at the first start,
	// after a longer absence, and when all nodes of a broker without durable exchanges have been down at once.
	OnLoss func(ctx context.Context) error
	// Sync, if set, is the place to ask the server for all that casts tell of. It is called once the topic is
	// listened to, and again whenever casts may have been missed: after each reconnection, and when the agent resyncs.
	//
	// No cast of the topic is handled while it runs, so it must not wait for one. After an error or a panic, the agent
	// is degraded, and calls it again with back-off. It is not called while the agent has yet to reach the broker, nor in a dry run.
	Sync func(ctx context.Context) error
}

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
	// as a RuntimeError, unless it is a [*RemoteError].
	Serve(ctx context.Context, at Target, methods map[string]Handler) error
	// Listen is Serve with the further choices of a [Listener].
	Listen(ctx context.Context, l Listener) error
	// SetReported sets an entry in the "configurations" of the state that the agent reports, which
	// "openstack network agent show" prints. A nil value removes it. It returns at once, and a report follows.
	//
	// All extensions share the keys, and 2,048 bytes for their entries. The agent's own keys are refused.
	SetReported(key string, value json.RawMessage) error

	// mustEmbed keeps a new method from breaking the build of a stand-in.
	mustEmbed()
}
