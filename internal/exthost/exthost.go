// Package exthost declares the agent's side of an extension's API object. It stands apart so that the
// public package can use it without exporting it.
package exthost

import (
	"context"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/flowmgr"
)

// Host is what the agent lends to one extension.
type Host struct {
	// Tun has no Bridge when tunnelling is off.
	Int, Tun flowmgr.Handle
	Log      *logrus.Entry

	Do         func(context.Context, func(context.Context) error) error
	Resync     func()
	SetProblem func(error)
}
