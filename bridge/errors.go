package bridge

import (
	"errors"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/pipeline/access"
)

// ErrForeignCookie is matched by the error for a flow, a learn action or a selector that names a cookie
// which is not the owner's.
var ErrForeignCookie = errForeignCookie

// ErrForeignID is matched by the error for a group or a meter whose id is not the owner's.
var ErrForeignID = errForeignID

// ErrForeignTable is matched by the error for a flow that is in another owner's table, or learns into one.
var ErrForeignTable = errForeignTable

// ErrLearnOverwrites is matched by the error for a learn action at a table and priority where another owner has or
// learns flows, and for a flow at those of another owner's learn action. Whichever comes later is refused.
var ErrLearnOverwrites = errLearnOverwrites

// ErrBypassesFilters is matched by the error for a flow or a group that can lead a port's traffic round the firewall
// or port security, from an extension that has not declared that.
var ErrBypassesFilters = errBypassesFilters

// ErrPortGone is matched by the error for flows, groups or meters in the scope of a port that is not wired or being
// wired. Emptying such a scope is no error, and nor is any edit in a callback about that port.
var ErrPortGone = errPortGone

// These keep internal names out of the documentation.
var (
	errForeignCookie   = flowmgr.ErrForeignCookie
	errForeignID       = flowmgr.ErrForeignID
	errForeignTable    = access.ErrForeignTable
	errLearnOverwrites = flowmgr.ErrLearnOverwrites
	errBypassesFilters = access.ErrBypassesFilters
	errPortGone        = flowmgr.ErrPortGone
)

// FlowError names the flow that made an edit fail, be it our checks or the switch that refused it.
// Nothing that was sent with that flow has taken effect. Find it with errors.As and a *FlowError.
type FlowError struct {
	// Bridge is the bridge's name.
	Bridge string
	Flow   flow.Flow
	Err    error
}

func (e *FlowError) Error() string {
	return (&flowmgr.FlowError{Bridge: e.Bridge, Flow: e.Flow, Err: e.Err}).Error()
}

func (e *FlowError) Unwrap() error { return e.Err }

// Conflict says that a flow waits, because another has the same table, priority and match. The core
// comes first, then the extensions in their configured order. The waiting flow stays wanted and is
// installed when the other goes; the rest of its edit is in force.
//
// A call outside a callback returns a *Conflict as its error.
type Conflict struct {
	// Bridge is the bridge's name.
	Bridge string
	// Flow is the loser's.
	Flow flow.Flow
	// Loser and Winner name the two owners.
	Loser, Winner string
}

func (c *Conflict) Error() string {
	return (&flowmgr.Conflict{Bridge: c.Bridge, Flow: c.Flow, Loser: c.Loser, Winner: c.Winner}).Error()
}

// public gives the flow manager's errors the types of this package.
func public(err error) error {
	if e, ok := errors.AsType[*flowmgr.FlowError](err); ok {
		return (*FlowError)(e)
	}
	if c, ok := errors.AsType[*flowmgr.Conflict](err); ok {
		return (*Conflict)(c)
	}
	return err
}
