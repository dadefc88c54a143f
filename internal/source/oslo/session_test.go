package oslo

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestABrokerThatDoesNotReadHoldsFewMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &session{ctx: t.Context(), detached: make(chan struct{}, maxDetached)}
		reads := make(chan struct{})
		var held atomic.Int32
		send := func() error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			return s.detach(ctx, func() error {
				held.Add(1)
				<-reads
				return nil
			})
		}
		for range 10 * maxDetached {
			err := send()
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("sending gave %v", err)
			}
		}
		if held.Load() != maxDetached {
			t.Errorf("%d messages are held, want %d", held.Load(), maxDetached)
		}
		close(reads)
		err := send()
		if err != nil {
			t.Errorf("once the broker reads, sending gives %v", err)
		}
	})
}
