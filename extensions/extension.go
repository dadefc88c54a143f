// Package extensions is what an extension of the L2 agent implements, and what it is given.
//
// An extension is an [Extension] and any of the optional interfaces here. Pin those that you mean, as in
// "var _ extensions.APIConsumer = (*DSCP)(nil)", so that a misspelt method fails to compile. The agent calls
// Options, Check, Needs, ConsumeAPI and Initialize, in that order, and then Run and the port callbacks.
//
// # Callbacks
//
// Initialize, DeletePort, Stop, the methods whose names begin with Handle, and the functions given to [API.Do] are callbacks.
// Those of one extension run one at a time, on a queue of its own, so they need no locks between them.
// A callback's context ends after [agent] extension_timeout; but see [TimeoutDeclarer]. Flow edits made with that context are sent
// when the callback returns nil, and not otherwise: one bridge at a time, each all or nothing.
//
// An error, a panic or a missed deadline marks the extension degraded. The callback is tried again with
// back-off, the extension's installed flows stay, and other extensions go on. So callbacks must be idempotent.
package extensions

import (
	"context"
	"time"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/rpc/resource"
)

// Extension is the part that every extension has. It will never gain a method.
type Extension interface {
	// Name is the extension's name in [agent] extensions, the name of its config section, and the owner
	// of its flows: up to 64 lower-case letters, digits and underscores, starting with a letter.
	Name() string
	// Initialize is called until it has once returned nil. No port is handled before that.
	Initialize(ctx context.Context) error
	// HandlePort is called for a port that is being wired, has changed, or is part of a resync.
	// A new port passes no traffic until it has returned nil; but see [Needs.ServiceOnly].
	HandlePort(ctx context.Context, p Port) error
	// DeletePort is called with the port as it was last handled, once it is unplugged, unbound or
	// administratively down, and before it is handled under another OFPort or local VLAN.
	// The flows in the port's scope go without being asked.
	DeletePort(ctx context.Context, p Port) error
}

// Definition makes an extension. The agent calls it to learn the name even if the extension is not
// enabled, so it must start nothing.
type Definition func() Extension

// Port is a port that has an interface and a local VLAN on this host. A new one may not pass traffic yet.
type Port struct {
	resource.Port
	// Interface is the name of the port on the integration bridge.
	Interface string
	OFPort    flow.OFPort
	// LocalVLAN tells the port's network segment from the others on this host's bridges.
	LocalVLAN flow.VLAN
	// Related holds the resources that bear on the port. When one changes, the port is handled again.
	Related resource.Related
}

// Scope returns the scope of the flows that serve p.
func (p Port) Scope() bridge.Scope { return bridge.PortScope(p.ID) }

// APIConsumer is an extension that wants the API object, as any that writes flows does.
type APIConsumer interface {
	// ConsumeAPI is called once, before Initialize. It should keep api and return.
	ConsumeAPI(api *API)
}

// Runner is an extension with work of its own, such as watching a file.
type Runner interface {
	// Run is started after Initialize and returns when ctx ends. If it fails or panics before that, it is
	// started again with back-off. It runs beside the callbacks; use API.Do to join their queue.
	Run(ctx context.Context) error
}

// Checker is an extension that compares its options with each other, or reads the files that they name.
type Checker interface {
	// Check is called once, also for --check-config. After an error the agent does not start; compare [ConfigChecker].
	Check() error
}

// Stopper is an extension with something to put away.
type Stopper interface {
	// Stop is the last callback when the agent stops, if Initialize has succeeded. It is not tried again.
	// It cannot edit flows, which stay as they are.
	Stop(ctx context.Context) error
}

// SyncReporter is an extension that needs more than the first pass over the ports to know all of its flows.
type SyncReporter interface {
	// Synced is asked on the callback queue once that pass is over, and after each callback from then on,
	// until it returns true. Only then are the extension's flows from before a restart removed, if it
	// has not asked for them again.
	Synced() bool
}

// TimeoutDeclarer is an extension, of either agent, whose callbacks need longer than those of others.
type TimeoutDeclarer interface {
	// CallbackTimeout is asked after the options are set. It counts if it is longer than [agent] extension_timeout,
	// up to five minutes. A new port still waits no longer than extension_timeout for an optional extension,
	// and so does an agent that is stopping.
	CallbackTimeout() time.Duration
}

// ConflictHandler is an extension that wants to hear when one of its flows has to wait for another's.
// The agent logs every conflict in any case.
type ConflictHandler interface {
	HandleConflict(ctx context.Context, c bridge.Conflict)
}
