package control

import (
	"context"
	"errors"
	"net/http"
	"syscall"
	"time"
)

// DiskIsFull reports whether Listen failed for want of room, which is no reason to leave guests unwired.
func DiskIsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// ServeLate is Listen and Serve, as soon as the disk has room for the socket.
func ServeLate(ctx context.Context, path string, routes http.Handler) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
		}
		listener, err := Listen(ctx, path)
		if err == nil {
			return Serve(ctx, listener, routes)
		}
		if !DiskIsFull(err) {
			return err
		}
	}
}
