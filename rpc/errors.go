package rpc

import (
	"errors"
	"fmt"
)

// A request that has had no answer in time fails with context.DeadlineExceeded.
var (
	// ErrDisconnected means that there is no connection, or that it ended under the request, which may still be carried out.
	ErrDisconnected = errors.New("no connection to the message bus")
	// ErrNoListener means that no queue exists for the target, as when a broker is back before the server.
	ErrNoListener = errors.New("nothing listens on that topic")
	// ErrNotFound is Pull's answer for an object that the server does not have.
	ErrNotFound = errors.New("the server has no such object")
)

// RemoteError is an exception that was raised on the other side of a call. A [Handler] returns one to choose
// the exception that its caller gets.
type RemoteError struct {
	// Class and Module name the Python exception, as "PortNotFound" in "neutron_lib.exceptions".
	Class   string `json:"class"`
	Module  string `json:"module"`
	Message string `json:"message"`
}

func (e *RemoteError) Error() string { return fmt.Sprintf("%.100s: %.500s", e.Class, e.Message) }
