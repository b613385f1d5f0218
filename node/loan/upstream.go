package loan

import (
	"context"
	"net"
	"net/http"
	"time"
)

// Upstream returns a transport for the requests that carry a credential. It verifies against the system's roots
// and honours HTTPS_PROXY. Call its RoundTrip, which follows no redirect. It leaves bodies as they are encoded, and
// sets no deadline for a reply, since a model may think for minutes.
func Upstream() *http.Transport {
	return &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            (&net.Dialer{Timeout: 15 * time.Second, KeepAlive: 30 * time.Second}).DialContext,
		TLSHandshakeTimeout:    15 * time.Second,
		ForceAttemptHTTP2:      true,
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
		DisableCompression:     true,
		MaxIdleConns:           128,
		MaxIdleConnsPerHost:    32,
		IdleConnTimeout:        90 * time.Second,
		MaxResponseHeaderBytes: 256 << 10,
		ReadBufferSize:         64 << 10,
		WriteBufferSize:        64 << 10,
	}
}

// Knock reports whether a server gives any answer through a transport, which it then closes.
func Knock(ctx context.Context, through *http.Transport, url string) error {
	defer through.CloseIdleConnections()
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, url, nil)
	if err != nil {
		return err
	}
	reply, err := through.RoundTrip(request)
	if err != nil {
		return err
	}
	return reply.Body.Close()
}
