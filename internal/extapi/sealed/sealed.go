// Package sealed lets the agent fill and read a public struct that has neither a constructor nor an exported field.
//
// The struct embeds a [Field] under an unexported name. That gives it nothing that its users or its documentation
// can see, as only this package can call the one method that it gains.
package sealed

// Field holds a public struct's content.
type Field[T any] struct{ content T }

func (f *Field[T]) open() *T { return &f.content }

// holder is a pointer to a struct that embeds a Field.
type holder[T any] interface{ open() *T }

// New returns an S with the given content.
func New[S, T any, P interface {
	*S
	holder[T]
}](content T) *S {
	s := new(S)
	*P(s).open() = content
	return s
}

// Open returns a struct's content.
func Open[T any](s holder[T]) *T { return s.open() }
