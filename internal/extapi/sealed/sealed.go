// Package sealed lets the agent make values of a public type that has no public constructor. The type is
// declared as a Box, and only code that may import this package can fill or open one.
package sealed

// Box holds a value out of sight.
type Box[T any] struct{ content T }

// New returns a box to be converted to the public type.
func New[T any](content T) *Box[T] { return &Box[T]{content} }

// Open returns the content.
func (b *Box[T]) Open() *T { return &b.content }

// Interface is embedded in a public interface that is to gain methods, and in the agent's own implementation.
type Interface interface{ sealed() }
