package oslo

import (
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/l2agent/l2agent/internal/base/set"
)

// maxMethods bounds the series of calls, as extensions name methods of their own. The rest count as otherMethod.
const (
	maxMethods  = 64
	otherMethod = "other"
)

// metrics counts what a Bus does.
type metrics struct {
	connected             prometheus.Gauge
	connections, received prometheus.Counter
	calls                 *prometheus.HistogramVec
	failures              *prometheus.CounterVec

	mu      sync.Mutex
	methods set.Set[string]
}

func newMetrics() *metrics {
	m := &metrics{
		connected:   prometheus.NewGauge(prometheus.GaugeOpts{Name: "bus_connected", Help: "Whether there is a connection to a broker."}),
		connections: prometheus.NewCounter(prometheus.CounterOpts{Name: "bus_connections_total", Help: "The connections made to brokers."}),
		received:    prometheus.NewCounter(prometheus.CounterOpts{Name: "bus_received_total", Help: "The casts, fanouts and calls that have come in."}),
		calls: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "bus_call_seconds", Help: "The time that calls took, failed ones included.", Buckets: []float64{.01, .03, .1, .3, 1, 3, 10, 30, 60},
		}, []string{"method"}),
		failures: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "bus_call_failures_total", Help: "The calls that failed or timed out.",
		}, []string{"method"}),
		methods: set.Of[string](),
	}
	// The metrics exist before the first call.
	m.calls.WithLabelValues(otherMethod)
	m.failures.WithLabelValues(otherMethod)
	return m
}

func (m *metrics) called(method string, took time.Duration, err error) {
	method = strings.ToValidUTF8(method[:min(len(method), maxNameSize)], "")
	m.mu.Lock()
	if !m.methods.Has(method) && len(m.methods) >= maxMethods {
		method = otherMethod
	}
	m.methods.Add(method)
	m.mu.Unlock()
	m.calls.WithLabelValues(method).Observe(took.Seconds())
	if failures := m.failures.WithLabelValues(method); err != nil {
		failures.Inc()
	}
}

// Connected reports whether there is a connection to a broker.
func (b *Bus) Connected() bool { return b.session.Load() != nil }

// Describe implements prometheus.Collector. The names lack the program's prefix.
func (b *Bus) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (b *Bus) Collect(out chan<- prometheus.Metric) {
	m, connected := b.metrics, 0.0
	if b.Connected() {
		connected = 1
	}
	m.connected.Set(connected)
	for _, c := range []prometheus.Collector{m.connected, m.connections, m.received, m.calls, m.failures} {
		c.Collect(out)
	}
}
