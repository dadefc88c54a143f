package control

import (
	"net/http"
	"slices"
	"time"
)

const (
	// maxLargeReplies bounds, for each route whose reply grows with the host, the requests that are answered at once.
	maxLargeReplies = 2
	// A client has replyTimeout to take each replyPart of a reply.
	replyTimeout = 10 * time.Second
	replyPart    = 64 << 10
)

// limitConcurrent lets further requests wait, which takes next to no memory.
func limitConcurrent(route http.Handler) http.HandlerFunc {
	slots := make(chan struct{}, maxLargeReplies)
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
			route.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	}
}

// dropStalled hangs up on a client that has stopped reading, so that its reply can be freed.
func dropStalled(routes http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		timed := timedWriter{w}
		routes.ServeHTTP(timed, r)
		timed.renew() // The server has yet to send what it has buffered.
	}
}

// timedWriter counts only the client's time, since a reply may take long to make.
type timedWriter struct{ http.ResponseWriter }

func (w timedWriter) Write(p []byte) (written int, err error) {
	for part := range slices.Chunk(p, replyPart) {
		w.renew()
		n, err := w.ResponseWriter.Write(part)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// Unwrap lets a stream be flushed.
func (w timedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w timedWriter) renew() {
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(replyTimeout)) // If this fails, so does the write.
}
