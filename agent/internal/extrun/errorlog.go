package extrun

import (
	"sync/atomic"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"
)

const errorRate, errorBurst = 1, 100

// errorLog bounds the lines about one extension's failures, which a guest may cause with each packet or request.
// It is safe for concurrent use.
type errorLog struct {
	limiter *rate.Limiter
	leftOut atomic.Uint64
}

func newErrorLog() *errorLog { return &errorLog{limiter: rate.NewLimiter(errorRate, errorBurst)} }

// write logs an error, or counts it. The next line that is written has the count.
func (l *errorLog) write(entry *logrus.Entry, message string) {
	if !l.limiter.Allow() {
		l.leftOut.Add(1)
		return
	}
	leftOut := l.leftOut.Swap(0)
	if leftOut > 0 {
		entry = entry.WithField("lines_left_out", leftOut)
	}
	entry.Error(message)
}
