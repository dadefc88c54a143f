// Package ovn is what an extension of the OVN agent implements, and what it is given.
//
// An extension declares the tables that it reads, and is told of each change to the rows that it has selected.
// It is an [Extension] and any of the optional interfaces here. Three of the L2 agent's apply too:
// [extensions.Configurable], [extensions.TimeoutDeclarer], and [extensions.Runner], whose Run begins after Start. The order is
// Options, Check, Tables, ConsumeAPI, Initialize, the connections, Start, and then events and tasks.
//
// # Callbacks
//
// Initialize, Start, Stop, each [Table.OnEvent] and the functions given to [API.Schedule] and [API.Do] are callbacks. Those of one
// extension run one at a time, on a queue of its own, so they need no locks between them. A callback's
// context ends after [agent] extension_timeout.
//
// An error, a panic or a missed deadline marks the extension degraded. The callback is tried again with
// back-off, while other rows, other tasks and other extensions go on. So callbacks must be idempotent.
//
// Structs may gain fields, so write their literals with field names.
package ovn

import "context"

// Extension is the part that every extension has. It will never gain a method.
type Extension interface {
	// Name is the extension's name in [agent] extensions, and that of its config section: up to 64
	// lower-case letters, digits and underscores, starting with a letter.
	Name() string
	// Tables lists what it reads. The agent connects to the databases of these tables, and to no other.
	Tables() []Declaration
	// Initialize is called until it has once returned nil. The databases may not be connected yet.
	Initialize(ctx context.Context) error
	// Start is called until it has once returned nil, when its tables hold their first rows. Those
	// rows then arrive as events too.
	Start(ctx context.Context) error
}

// Definition makes an extension. The agent calls it to learn the name even if the extension is not
// enabled, so it must start nothing.
type Definition func() Extension

// Checker is an extension that compares its options with each other, or reads the files that they name.
type Checker interface {
	// Check is called once, also for --check-config. After an error the agent does not start.
	Check() error
}

// APIConsumer is an extension that wants the API object.
type APIConsumer interface {
	// ConsumeAPI is called once, before Initialize. It should keep api and return.
	ConsumeAPI(api *API)
}

// Stopper is an extension with something to put away.
type Stopper interface {
	// Stop is the last callback when the agent stops, if Initialize has succeeded. It is not tried again.
	// The databases are still connected.
	Stop(ctx context.Context) error
}
