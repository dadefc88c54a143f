package metadata

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/l2agent/l2agent/extensions/ovn"
)

// answerDelay spreads the hosts' answers, so that they do not all write at once.
func answerDelay(downTime time.Duration) time.Duration {
	return rand.N(min(downTime/3, 10*time.Second) + 1)
}

// liveness belongs to the callbacks.
type liveness struct {
	// asked is the latest nb_cfg, and answer the one that is due.
	asked, answer int
	// timer is set while an answer is being held back.
	timer *time.Timer
}

func (e *extension) globalChanged(_ context.Context, event ovn.Event[globalRow]) error {
	l := &e.liveness
	if event.New == nil {
		return nil
	}
	l.asked = event.New.NbCfg
	if l.timer != nil {
		return nil
	}
	if event.Old == nil {
		l.answer = l.asked
		e.register()
		return nil
	}
	l.timer = time.AfterFunc(answerDelay(e.api.Host().AgentDownTime), func() {
		e.api.Schedule("heartbeat", func(context.Context) error {
			l.answer = l.asked
			l.timer = nil
			e.register()
			return nil
		})
	})
	return nil
}
