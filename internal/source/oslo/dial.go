package oslo

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// handshakeTimeout is how long a silent broker delays the move to the next one.
	handshakeTimeout = 5 * time.Second
	// writeTimeout ends a connection whose broker has stopped reading, as one under a resource alarm does.
	writeTimeout = time.Minute
)

// dial connects and logs in. It returns the socket too, because closing that is the only way to end a
// call that is stuck in the AMQP library.
func (b *Bus) dial(ctx context.Context, to broker) (*amqp.Connection, net.Conn, error) {
	login, err := authentication(b.opts.LoginMethod, to)
	if err != nil {
		return nil, nil, err
	}
	// The files are read each time, so that renewed certificates need no restart.
	secure, err := tlsConfig(b.opts, to.host)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", to.String())
	if err != nil {
		return nil, nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()

	var stream net.Conn = boundedWriter{socket}
	if secure != nil {
		client := tls.Client(stream, secure)
		if err := client.HandshakeContext(ctx); err != nil {
			_ = socket.Close()
			return nil, nil, fmt.Errorf("TLS: %w", err)
		}
		stream = client
	}
	properties := amqp.NewConnectionProperties()
	properties.SetClientConnectionName(b.opts.ProcessName + ":" + b.host)
	conn, err := amqp.Open(stream, amqp.Config{
		SASL:       []amqp.Authentication{login},
		Vhost:      b.vhost,
		Heartbeat:  b.opts.HeartbeatTimeout,
		Properties: properties,
		Locale:     "en_US",
	})
	if err != nil {
		_ = socket.Close()
		if ctx.Err() != nil {
			err = fmt.Errorf("no answer within %s", handshakeTimeout)
		}
		return nil, nil, err
	}
	return conn, socket, nil
}

type boundedWriter struct{ net.Conn }

func (w boundedWriter) Write(p []byte) (int, error) {
	if err := w.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return 0, err
	}
	return w.Conn.Write(p)
}

func authentication(method string, to broker) (amqp.Authentication, error) {
	switch method {
	case "AMQPLAIN", "":
		return &amqp.AMQPlainAuth{Username: to.user, Password: to.password}, nil
	case "PLAIN":
		return &amqp.PlainAuth{Username: to.user, Password: to.password}, nil
	case "EXTERNAL":
		return &amqp.ExternalAuth{}, nil
	}
	return nil, fmt.Errorf("[oslo_messaging_rabbit] rabbit_login_method: %s is not supported; use AMQPLAIN, PLAIN or EXTERNAL", method)
}
