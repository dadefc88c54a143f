package ovsdb

import (
	"testing"
	"time"
)

func TestALongOutageDoesNotDelayTheReturn(t *testing.T) {
	c := New(Options{RetryMax: 3 * time.Minute})
	if pause := c.pause(100); pause < 90*time.Second || pause > 3*time.Minute {
		t.Errorf("before the first connection, the pause is %v", pause)
	}
	c.state.Loaded = true
	if pause := c.pause(100); pause < 4*time.Second || pause > 8*time.Second {
		t.Errorf("after a lost connection, the pause is %v", pause)
	}
}
