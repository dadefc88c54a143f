package neutron

import "github.com/prometheus/client_golang/prometheus"

// Describe implements prometheus.Collector.
func (b extensionBus) Describe(out chan<- *prometheus.Desc) { b.oslo.Describe(out) }

// Collect implements prometheus.Collector.
func (b extensionBus) Collect(out chan<- prometheus.Metric) { b.oslo.Collect(out) }
