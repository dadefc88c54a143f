package daemon

import "github.com/prometheus/client_golang/prometheus"

// Series is a metric whose values are read at each scrape.
type Series struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

// Gauge describes a value that goes up and down.
func Gauge(name, help string, labels ...string) Series {
	return Series{prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue}
}

// Counter describes a value that only grows.
func Counter(name, help string, labels ...string) Series {
	return Series{prometheus.NewDesc(name, help, labels, nil), prometheus.CounterValue}
}

// Of returns one value, for a Collector to send. A label that is not UTF-8 costs only this value.
func (s Series) Of(value float64, labels ...string) prometheus.Metric {
	m, err := prometheus.NewConstMetric(s.desc, s.kind, value, labels...)
	if err != nil {
		return prometheus.NewInvalidMetric(s.desc, err)
	}
	return m
}
