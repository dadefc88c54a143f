package fakeswitch_test

import (
	"errors"
	"net/netip"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"

	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/testlab/fakeswitch"
)

// The flow manager's tests cover flows, groups and meters.
func TestRequestsThatAreNotAboutFlows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, sw := t.Context(), fakeswitch.New()
		sw.SetPort(1, "tap0123456789abcdef")
		conn, err := sw.Dial(ctx, openflow.Handlers{})
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = conn.Close() }()

		names, err := conn.PortNames(ctx, []uint32{1, 2})
		if diff := cmp.Diff(map[uint32]string{1: "tap0123456789ab"}, names); diff != "" || err != nil {
			t.Error(diff, err)
		}
		err = errors.Join(
			conn.FlushZone(ctx, 3),
			conn.FlushConnections(ctx, 4, netip.MustParseAddr("10.0.0.5")),
			conn.SendPacket(ctx, []byte{0xab, 0xcd}, make([]byte, 8)))
		if diff := cmp.Diff([]string{"flush zone 3", "flush zone 4 10.0.0.5", "packet-out abcd"}, sw.TakeLog()); diff != "" || err != nil {
			t.Error(diff, err)
		}
	})
}
