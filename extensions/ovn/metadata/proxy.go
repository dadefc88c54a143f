package metadata

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"github.com/l2agent/l2agent/extensions/nova"
	"github.com/l2agent/l2agent/extensions/ovn"
)

// caller is the owner of an address.
type caller struct {
	nova.Identity
	port ovn.UUID
	// mac is where answers must go, or zero if they may go anywhere.
	mac          mac
	requestCount *requestCount
}

// refusal is an answer that does not come from Nova.
type refusal struct {
	status int
	reason string
}

func (r *refusal) Error() string { return r.reason }

var (
	errUnknown   = &refusal{http.StatusNotFound, "no instance on this host has this address"}
	errAmbiguous = &refusal{http.StatusNotFound, "more than one port has this address"}
	errStale     = &refusal{http.StatusServiceUnavailable, "this host is cut off from the network's database"}
	errNoChassis = &refusal{http.StatusServiceUnavailable, "this host is missing from the network's database"}
	errMoved     = &refusal{http.StatusServiceUnavailable, "this address has just changed hands; ask again"}
	errRate      = &refusal{http.StatusTooManyRequests, "too many requests"}
	errTarget    = &refusal{http.StatusBadRequest, "the request names no path"}
	errBody      = &refusal{http.StatusBadRequest, "the request's body is incomplete"}
	errTooLarge  = &refusal{http.StatusRequestEntityTooLarge, "the request's body is over 64 KiB"}
	errNovaDown  = &refusal{http.StatusServiceUnavailable, "the metadata service cannot be reached"}
	errNovaSlow  = &refusal{http.StatusGatewayTimeout, "the metadata service has not answered in time"}
)

// proxy answers the guests of all networks. It is safe for concurrent use.
type proxy struct {
	nova     *nova.Client
	timeouts timeouts
	rates    *rateSettings
	identify func(network string, address netip.Addr) (caller, *refusal)
	log      *logrus.Entry
	// unreachable and wrongSecret are the troubles with Nova that the operator must hear of.
	unreachable, wrongSecret problem
	// logLimit paces net/http's lines for all networks, as guests' connections may cause them.
	logLimit rate.Sometimes

	requests, refused, limited, novaErrors, connsRefused ovn.Counter
}

// origin is what is known of a connection when it is accepted.
type origin struct {
	network string
	address netip.Addr
	// pinned is where the namespace sent packets for the address at that time, or zero if it asked the network.
	pinned mac
}

type originKey struct{}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	from := r.Context().Value(originKey{}).(origin)
	p.requests.Add(1)
	refused := p.serve(w, r, from)
	if refused == nil {
		return
	}
	switch refused {
	case errRate:
		p.limited.Add(1)
	case errNovaDown, errNovaSlow:
		p.novaErrors.Add(1)
	default:
		p.refused.Add(1)
	}
	// Guests choose how often this happens, so it is not for the ordinary log.
	p.log.WithFields(logrus.Fields{"network": from.network, "address": from.address, "reason": refused.reason}).Debug("request refused")
	w.Header().Set("Connection", "close")
	http.Error(w, refused.reason, refused.status)
}

func (p *proxy) serve(w http.ResponseWriter, r *http.Request, from origin) *refusal {
	if !strings.HasPrefix(r.URL.Path, "/") || r.Method == http.MethodConnect {
		return errTarget
	}
	if r.ContentLength > nova.MaxBodyBytes {
		return errTooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, nova.MaxBodyBytes))
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return errTooLarge
	} else if err != nil {
		return errBody
	}

	who, refused := p.identify(from.network, from.address)
	switch {
	case refused != nil:
		return refused
	case who.mac != from.pinned:
		return errMoved
	case p.rates.applyTo(from.address) && !who.requestCount.admit(p.rates, time.Now()):
		return errRate
	}

	// A guest that has only finished sending looks like one that has left, and still wants its answer.
	deadline := time.Now().Add(p.timeouts.connect + p.timeouts.server + p.timeouts.client)
	ctx, cancel := context.WithDeadline(context.WithoutCancel(r.Context()), deadline)
	defer cancel()
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		// A kept connection that turns out to be dead is followed by another attempt.
		GetConn: func(string) { connected.Store(false) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})
	answer, err := p.nova.Ask(ctx, r, body, from.address, who.Identity)
	routine := isRoutine(r, body)
	if err == nil || routine || !connected.Load() {
		p.unreachable.set(err)
	}
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(p.timeouts.client)) // If the connection is gone, writing says so.
	if err != nil {
		return novaRefusal(err)
	}
	defer func() { _ = answer.Body.Close() }()
	if answer.StatusCode < http.StatusOK {
		return errNovaDown
	}
	if routine {
		p.noteSecret(answer.StatusCode)
	}
	defer time.AfterFunc(p.timeouts.client, cancel).Stop()
	p.log.WithFields(logrus.Fields{"network": from.network, "instance": who.Instance, "status": answer.StatusCode}).Debug("request forwarded")
	nova.Relay(w, answer)
	return nil
}

var errWrongSecret = errors.New("guests get status 403 from Nova; give this option the same value here and in Nova")

// routineTarget matches what cloud-init and its like ask for first. Nova checks the signature of each.
var routineTarget = regexp.MustCompile(`^/(openstack(/(latest|[0-9-]{10})/meta_data\.json)?|(latest|[0-9-]{10})/meta-data(/instance-id)?)/?$`)

// isRoutine reports whether the fate of a request says something about Nova. A guest can shape any other so that
// a server in front of Nova refuses it, breaks it off or answers it itself.
func isRoutine(r *http.Request, body []byte) bool {
	return r.Method == http.MethodGet && len(body) == 0 && routineTarget.MatchString(r.URL.RequestURI())
}

// noteSecret learns from the answer to a routine request whether Nova has the same secret.
func (p *proxy) noteSecret(status int) {
	switch status {
	case http.StatusForbidden:
		p.wrongSecret.set(errWrongSecret)
	case http.StatusOK:
		p.wrongSecret.set(nil)
	}
}

// problem reports each change between failing and not, in order. It is safe for concurrent use.
type problem struct {
	report  func(error)
	mu      sync.Mutex
	failing bool
}

func (p *problem) set(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if failing := err != nil; failing != p.failing {
		p.failing = failing
		p.report(err)
	}
}

func novaRefusal(err error) *refusal {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return errNovaDown
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return errNovaSlow
	}
	return errNovaDown
}
