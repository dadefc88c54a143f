package neutron

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/l2agent/l2agent/internal/source/oslo"
	"github.com/l2agent/l2agent/rpc"
)

// maxArgsSize keeps a request within what a receiver takes. A broker answers one over its own limit by
// closing the channel, which the agent's calls share.
const maxArgsSize = 4 << 20

// Bus implements source.Source.
func (s *Source) Bus() rpc.Bus { return s.extensionBus }

// extensionBus is the Source's connection as extensions see it.
type extensionBus struct {
	rpc.Bus // It is nil, and only brings the unexported method.
	bus     *oslo.Bus
	// timeout bounds a request whose context has no deadline.
	timeout time.Duration
}

// send checks a request, waits for the connection, and then runs do.
func (b extensionBus) send(ctx context.Context, to rpc.Target, method string, args json.RawMessage,
	do func(context.Context, oslo.Target, json.RawMessage) error,
) error {
	args = bytes.TrimSpace(args)
	if len(args) == 0 {
		args = json.RawMessage("{}")
	}
	target := oslo.Target{Topic: to.Topic, Server: to.Server, Namespace: to.Namespace, Version: to.Version}
	err := target.Check()
	switch {
	case err != nil:
	case method == "":
		err = errors.New("no method is named")
	case to.Fanout && to.Server != "":
		err = errors.New("a fanout goes to every server; leave Server empty")
	case len(args) > maxArgsSize:
		err = fmt.Errorf("the arguments are over the limit of %d MiB", maxArgsSize>>20)
	case args[0] != '{' || !json.Valid(args):
		err = errors.New("the arguments are not a JSON object")
	default:
		err = b.bus.AwaitConnection(ctx)
	}
	if err != nil {
		return fmt.Errorf("%.100s on %.100s: %w", method, to.Topic, err)
	}
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, b.timeout)
		defer cancel()
	}
	return do(ctx, target, args)
}

func (b extensionBus) Call(ctx context.Context, to rpc.Target, method string, args json.RawMessage) (result json.RawMessage, err error) {
	if to.Fanout {
		return nil, fmt.Errorf("%.100s on %.100s: a call has one receiver; use Cast for a fanout", method, to.Topic)
	}
	err = b.send(ctx, to, method, args, func(ctx context.Context, target oslo.Target, args json.RawMessage) error {
		return b.bus.Call(ctx, target, method, args, &result)
	})
	return result, err
}

func (b extensionBus) Cast(ctx context.Context, to rpc.Target, method string, args json.RawMessage) error {
	return b.send(ctx, to, method, args, func(ctx context.Context, target oslo.Target, args json.RawMessage) error {
		if to.Fanout {
			return b.bus.Fanout(ctx, target, method, args)
		}
		return b.bus.Cast(ctx, target, method, args)
	})
}

func (b extensionBus) Serve(ctx context.Context, at rpc.Target, handlers map[string]rpc.Handler) error {
	if at.Topic == pluginTopic || at.Topic == reportsTopic {
		return fmt.Errorf("topic %s is the server's, and a listener would take its requests; choose another", at.Topic)
	}
	served := methods{}
	for name, handle := range handlers {
		served[name] = func(ctx context.Context, r oslo.Request) (any, error) {
			result, err := handle(ctx, r.Args)
			if len(result) == 0 {
				result = nil
			}
			return result, err
		}
	}
	return b.bus.Listen(ctx, oslo.Endpoint{
		Topic: at.Topic, Namespace: at.Namespace, Version: at.Version, Queues: oslo.Shared | oslo.Host | oslo.Fanout, Methods: served,
	})
}
