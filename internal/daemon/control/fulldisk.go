package control

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"
)

// DiskIsFull reports whether Listen failed for want of room, which is no reason to leave guests unwired.
func DiskIsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// ListenWhenDiskHasRoom is Listen, as soon as the disk has room for the socket.
func ListenWhenDiskHasRoom(ctx context.Context, path string) (net.Listener, error) {
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(time.Second):
		}
		if listener, err := Listen(ctx, path); !DiskIsFull(err) {
			return listener, err
		}
	}
}
