package daemon

import (
	"encoding/json"
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"

	"github.com/l2agent/l2agent/internal/daemon/version"
)

// monitoringRoutes are those that may also be served on TCP.
func (p *Process) monitoringRoutes(withPprof bool) *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", p.serveMetrics)
	mux.Handle("GET /healthz", p.probe(func(h Health) bool { return h.State != stateStuck }))
	mux.Handle("GET /readyz", p.probe(func(h Health) bool { return h.Ready }))
	if withPprof {
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	return mux
}

func (p *Process) controlRoutes() http.Handler {
	mux := p.monitoringRoutes(true)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if routes := p.routes.Load(); routes != nil {
			(*routes).ServeHTTP(w, r)
			return
		}
		http.Error(w, p.name+" is "+p.health().String(), http.StatusServiceUnavailable)
	})
	return mux
}

func (p *Process) probe(passes func(Health) bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		h := p.health()
		w.Header().Set("Content-Type", "application/json")
		if !passes(h) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_ = json.NewEncoder(w).Encode(h) // A client that has gone needs no answer.
	}
}

// serveMetrics does not compress, as a compressor takes more memory than a scrape has bytes.
func (p *Process) serveMetrics(w http.ResponseWriter, _ *http.Request) {
	families, err := p.registry.Gather()
	if err != nil {
		p.Log.WithError(err).Warn("some metrics are left out")
	}
	w.Header().Set("Content-Type", string(expfmt.NewFormat(expfmt.TypeTextPlain)))
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
			return
		}
	}
}

func (p *Process) registerOwnMetrics() {
	build := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: p.name + "_build_info", Help: "Always 1; the label has the version.", ConstLabels: prometheus.Labels{"version": version.String()},
	})
	build.Set(1)
	desc := func(name, help string) *prometheus.Desc { return prometheus.NewDesc(p.name+name, help, nil, nil) }
	ready := desc("_ready", "Whether the program has caught up and reaches its peers, as /readyz says.")
	stuck := desc("_stuck", "Whether the main loop has stopped making progress, as /healthz says.")
	problems := desc("_problems", "The number of problems that the program reports.")
	p.registry.MustRegister(build, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		Collector(func(out chan<- prometheus.Metric) {
			h := p.health()
			out <- prometheus.MustNewConstMetric(ready, prometheus.GaugeValue, Bit(h.Ready))
			out <- prometheus.MustNewConstMetric(stuck, prometheus.GaugeValue, Bit(h.State == stateStuck))
			out <- prometheus.MustNewConstMetric(problems, prometheus.GaugeValue, float64(len(h.Problems)))
		}))
}

// Collector reads a service's state at each scrape, so that nothing is kept in between.
type Collector func(chan<- prometheus.Metric)

// Describe announces nothing, as what there is to collect may change.
func (Collector) Describe(chan<- *prometheus.Desc) {}

// Collect calls c.
func (c Collector) Collect(out chan<- prometheus.Metric) { c(out) }

// Bit is a truth as a metric's value.
func Bit(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
