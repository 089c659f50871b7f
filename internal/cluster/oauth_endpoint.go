package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

// unknownTokenLife is assumed of a token that does not say when it expires.
const unknownTokenLife = time.Minute

// token is an access token. Its times are by this machine's clock.
type token struct {
	value           string
	issued, expires time.Time
}

// tokenEndpoint gets tokens by OAuth's client credentials grant.
type tokenEndpoint struct {
	grant clientcredentials.Config
	// basic is the id and secret as the Authorization header has them.
	basic     string
	transport *http.Transport
	// address is the URL without the parts that may hold a secret.
	address string
	names   oauthNames
}

// oauthNames are the names under which the file has its settings, for errors.
type oauthNames struct{ url, id, secret, scope, trust string }

func newTokenEndpoint(s settings, login jaas) (*tokenEndpoint, error) {
	// lookup prefers a property to the JAAS options, as Kafka does. Strimzi's name comes last.
	lookup := func(property string, options ...string) (name, value string) {
		if s[property] == "" {
			for _, option := range options {
				if value := strings.TrimSpace(login.get(option)); value != "" {
					return option, value
				}
			}
		}
		return property, s[property]
	}
	e := &tokenEndpoint{grant: clientcredentials.Config{AuthStyle: oauth2.AuthStyleInHeader}}
	var scope string
	e.names.url, e.grant.TokenURL = lookup("sasl.oauthbearer.token.endpoint.url", "oauth.token.endpoint.uri")
	e.names.id, e.grant.ClientID = lookup("sasl.oauthbearer.client.credentials.client.id", "clientId", "oauth.client.id")
	e.names.secret, e.grant.ClientSecret = lookup("sasl.oauthbearer.client.credentials.client.secret", "clientSecret", "oauth.client.secret")
	e.names.scope, scope = lookup("sasl.oauthbearer.scope", "scope", "oauth.scope")
	e.grant.Scopes = strings.Fields(scope)
	if audience := login.get("oauth.audience"); audience != "" {
		e.grant.EndpointParams = url.Values{"audience": {audience}}
	}

	address, err := url.Parse(e.grant.TokenURL)
	if err != nil || address.Host == "" || address.Scheme != "https" && address.Scheme != "http" {
		return nil, fmt.Errorf("OAUTHBEARER needs %s to be the https:// or http:// URL of a token endpoint", e.names.url)
	}
	e.address = address.Scheme + "://" + address.Host + address.EscapedPath()
	id, secret := e.grant.ClientID, e.grant.ClientSecret
	if id == "" || secret == "" {
		return nil, errors.New(`OAUTHBEARER needs clientId="..." and clientSecret="..." in sasl.jaas.config, or sasl.oauthbearer.client.credentials.client.id and .secret`)
	}
	if strings.EqualFold(s["sasl.oauthbearer.header.urlencode"], "true") {
		id, secret = url.QueryEscape(id), url.QueryEscape(secret)
	}
	e.basic = base64.StdEncoding.EncodeToString([]byte(id + ":" + secret))

	// As in Kafka, the endpoint's TLS settings are JAAS options, and those for the brokers do not apply.
	prefix := "ssl."
	if e.names.url == "oauth.token.endpoint.uri" {
		prefix = "oauth.ssl."
	}
	e.names.trust = prefix + "truststore.location"
	secure := settings{}
	for name, value := range login.withPrefix(prefix) {
		secure["ssl."+strings.ToLower(name)] = value
	}
	config, err := secure.tls()
	if err != nil {
		return nil, fmt.Errorf("sasl.jaas.config: %w", err)
	}
	// Requests are minutes apart, and an idle connection would outlive Client.Close.
	e.transport = &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, DisableKeepAlives: true}
	return e, nil
}

// RoundTrip replaces the oauth2 package's Authorization header, in which the id and secret
// are always URL-encoded. Kafka's are not by default, and some endpoints do not decode them.
func (e *tokenEndpoint) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Authorization", "Basic "+e.basic)
	request.Header.Set("Accept", "application/json")
	return e.transport.RoundTrip(request)
}

func (e *tokenEndpoint) fetch(ctx context.Context) (token, error) {
	// A redirect would take the secret to another address.
	client := &http.Client{Transport: e, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	issued := time.Now()
	answer, err := within(context.WithValue(ctx, oauth2.HTTPClient, client), credentialTimeout, e.grant.Token)
	if err != nil {
		return token{}, e.explain(err)
	}
	return token{value: answer.AccessToken, issued: issued, expires: expiryOf(answer, issued)}, nil
}

// expiryOf returns the earlier of the answer's expires_in, which is optional, and a JWT's exp, by which
// the broker goes. An exp in the past is taken for a difference between the clocks.
func expiryOf(answer *oauth2.Token, now time.Time) time.Time {
	var claims struct{ Exp float64 }
	if parts := strings.Split(answer.AccessToken, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &claims) // a token need not be a JWT
	}
	if exp := time.Unix(int64(claims.Exp), 0); exp.After(now) && (answer.Expiry.IsZero() || exp.Before(answer.Expiry)) {
		return exp
	}
	return cmp.Or(answer.Expiry, now.Add(unknownTokenLife))
}

// explain words a failed request in one line, without the secret or the body of the answer.
func (e *tokenEndpoint) explain(err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err // without the whole URL
	}
	cause, advice, temporary := err.Error(), "check "+e.names.url, true
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok || isUntrusted(err) {
		advice, temporary = advice+", and give its CA as "+e.names.trust+" in sasl.jaas.config", false
	}
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		status := refusal.Response.StatusCode
		cause = fmt.Sprintf("it answered %d %s %s", status, cmp.Or(refusal.ErrorCode, http.StatusText(status)), refusal.ErrorDescription)
		temporary = status >= 500 || status == http.StatusTooManyRequests
		switch {
		case temporary:
		case refusal.ErrorCode == "invalid_scope":
			advice = "check " + e.names.scope
		case refusal.ErrorCode != "", status == http.StatusUnauthorized:
			advice = "check " + e.names.id + " and " + e.names.secret
		}
	}
	cause = strings.NewReplacer(e.basic, "...", e.grant.ClientSecret, "...", url.QueryEscape(e.grant.ClientSecret), "...").Replace(cause)
	return &credentialError{fmt.Sprintf("no token from %s: %.300s; %s", e.address, oneLine(cause), advice), temporary}
}
