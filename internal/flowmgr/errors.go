package flowmgr

import (
	"errors"
	"fmt"

	"github.com/l2agent/l2agent/bridge/flow"
)

var (
	// ErrForeignCookie is the refusal of a cookie that is not the caller's.
	ErrForeignCookie = errors.New("the cookie belongs to another owner")
	// ErrForeignID is the refusal of a group or meter that is not the caller's.
	ErrForeignID = errors.New("the id is not one of this owner's; get it from Bridge.ID")
	// ErrLearnOverwrites is the refusal of a learn action and another owner's flows at one table and priority.
	ErrLearnOverwrites = errors.New("a learned flow could replace another owner's")
	// ErrPortGone is the refusal of anything for the scope of a port that is not there.
	ErrPortGone = errors.New("the port is not wired on this host, so its scope takes nothing; wait for its next HandlePort")
	// ErrDisconnected means that a change is in the wanted set, but the switch could not be told.
	// It is installed when the switch returns.
	ErrDisconnected = errors.New("the bridge is not connected")
)

// FlowError says which flow made a change fail.
type FlowError struct {
	Bridge string
	Flow   flow.Flow
	Err    error
}

func (e *FlowError) Error() string {
	return fmt.Sprintf("%s: flow %s: %v", e.Bridge, brief(e.Flow), e.Err)
}

func (e *FlowError) Unwrap() error { return e.Err }

// Conflict is a wanted flow that waits because another has its table, priority and match.
type Conflict struct {
	Bridge string
	// Flow is the loser's.
	Flow          flow.Flow
	Loser, Winner string
}

func (c *Conflict) Error() string {
	return fmt.Sprintf("%s: flow %s of %s waits, as %s has a flow with the same table, priority and match; give it another priority",
		c.Bridge, brief(c.Flow), c.Loser, c.Winner)
}

// brief prints a flow for a message, where thousands of actions would not help.
func brief(f flow.Flow) string {
	const limit = 400
	f.Cookie = 0
	text := f.String()
	if len(text) > limit {
		text = text[:limit] + "..."
	}
	return "[" + text + "]"
}
