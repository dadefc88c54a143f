// Package extbus is the message bus as extensions see it: the checks and promises of rpc.Bus, over a broker
// or the test kit's stand-in for one. A Bus is safe for concurrent use.
package extbus

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source/oslo"
	"github.com/l2agent/l2agent/rpc"
)

// maxArgsSize keeps a request within what a receiver takes. A broker answers one over its own limit by
// closing the channel, which the agent's calls share.
const maxArgsSize = 4 << 20

// Transport is what a Bus needs of an oslo.Bus.
type Transport interface {
	AwaitConnection(ctx context.Context) error
	Call(ctx context.Context, to oslo.Target, method string, args, result any) error
	Cast(ctx context.Context, to oslo.Target, method string, args any) error
	Fanout(ctx context.Context, to oslo.Target, method string, args any) error
	Listen(ctx context.Context, e oslo.Endpoint) error
}

// Options configures a Bus.
type Options struct {
	// Timeout bounds a request whose context has no deadline.
	Timeout time.Duration
	// ServerTopics cannot be listened to.
	ServerTopics []string
	// IsOwnKey, if set, picks out the keys that SetReported refuses.
	IsOwnKey func(key string) bool
	// OnEntries, if set, gets all entries after each change, one call at a time.
	OnEntries func(Entries)
	Log       *logrus.Entry
}

// Bus implements rpc.Bus.
type Bus struct {
	rpc.Bus   // It is nil, and only brings the unexported method.
	transport Transport
	opts      Options

	mu      sync.Mutex
	syncers set.Set[*syncer]

	entriesMu sync.Mutex
	entries   Entries
}

// New starts nothing.
func New(transport Transport, opts Options) *Bus {
	return &Bus{transport: transport, opts: opts, syncers: set.Of[*syncer](), entries: Entries{}}
}

// send checks a request, waits for the connection, and then runs do.
func (b *Bus) send(ctx context.Context, to rpc.Target, method string, args json.RawMessage,
	do func(context.Context, oslo.Target, json.RawMessage) error,
) error {
	args = bytes.TrimSpace(args)
	if len(args) == 0 {
		args = json.RawMessage("{}")
	}
	target := oslo.Target{Topic: to.Topic, Server: to.Server, Namespace: to.Namespace, Version: to.Version, Mandatory: to.Mandatory}
	err := target.Check()
	switch {
	case err != nil:
	case method == "":
		err = errors.New("no method is named")
	case to.Fanout && to.Server != "":
		err = errors.New("a fanout goes to every server; leave Server empty")
	case to.Fanout && to.Mandatory:
		err = errors.New("a fanout cannot be mandatory")
	case len(args) > maxArgsSize:
		err = fmt.Errorf("the arguments are over the limit of %d MiB", maxArgsSize>>20)
	case args[0] != '{' || !json.Valid(args):
		err = errors.New("the arguments are not a JSON object")
	default:
		err = b.transport.AwaitConnection(ctx)
	}
	if err != nil {
		return fmt.Errorf("%.100s on %.100s: %w", method, to.Topic, err)
	}
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, b.opts.Timeout)
		defer cancel()
	}
	return do(ctx, target, args)
}

// Call implements rpc.Bus.
func (b *Bus) Call(ctx context.Context, to rpc.Target, method string, args json.RawMessage) (result json.RawMessage, err error) {
	if to.Fanout {
		return nil, fmt.Errorf("%.100s on %.100s: a call has one receiver; use Cast for a fanout", method, to.Topic)
	}
	err = b.send(ctx, to, method, args, func(ctx context.Context, target oslo.Target, args json.RawMessage) error {
		return b.transport.Call(ctx, target, method, args, &result)
	})
	return result, err
}

// Cast implements rpc.Bus.
func (b *Bus) Cast(ctx context.Context, to rpc.Target, method string, args json.RawMessage) error {
	return b.send(ctx, to, method, args, func(ctx context.Context, target oslo.Target, args json.RawMessage) error {
		if to.Fanout {
			return b.transport.Fanout(ctx, target, method, args)
		}
		return b.transport.Cast(ctx, target, method, args)
	})
}
