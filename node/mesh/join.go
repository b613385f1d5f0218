package mesh

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

const (
	tokenPrefix = "cloop1."
	joinService = "join"
	// joinWait is how long a node that joins looks for the mesh.
	joinWait = 15 * time.Second
)

// Token is an invite as it is handed to a new node. Its key signs the request to join, so a
// member that passes the request on learns nothing that it could use itself.
type Token struct {
	Mesh  ed25519.PublicKey
	Key   ed25519.PrivateKey
	Addrs []string
}

func (t Token) String() string { return t.As(tokenPrefix) }

// As writes the token with the prefix of another use than an invite.
func (t Token) As(prefix string) string {
	body := slices.Concat([]byte(t.Mesh), t.Key.Seed(), []byte(strings.Join(t.Addrs, " ")))
	return prefix + base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(body, crc32.ChecksumIEEE(body)))
}

// ParseToken reads a token, whatever white space, quotes or byte-order mark came with it.
func ParseToken(text string) (Token, error) { return ParseAs(tokenPrefix, text) }

// ParseAs reverses As.
func ParseAs(prefix, text string) (Token, error) {
	const keys, sum = ed25519.PublicKeySize + ed25519.SeedSize, 4
	text, ok := strings.CutPrefix(strings.Trim(strings.Join(strings.Fields(text), ""), "\ufeff\"'"), prefix)
	if !ok {
		return Token{}, policy.Refuse(policy.Invalid, "that is not an invite: one starts with %q", tokenPrefix).Hint("cloopd invite, on a voter, prints one")
	}
	raw, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(raw) < keys+sum || binary.BigEndian.Uint32(raw[len(raw)-sum:]) != crc32.ChecksumIEEE(raw[:len(raw)-sum]) {
		return Token{}, policy.Refuse(policy.Invalid, "the invite is cut short or mistyped").Hint("copy the whole of it again")
	}
	return Token{
		Mesh: raw[:ed25519.PublicKeySize], Key: ed25519.NewKeyFromSeed(raw[ed25519.PublicKeySize:keys]),
		Addrs: strings.Fields(string(raw[keys : len(raw)-sum])),
	}, nil
}

// Application is what a node that joins signs with its invite's key.
type Application struct {
	Node policy.NodeID `json:"node"`
	Name string        `json:"name"`
	// Rename is set if the name was not the user's choice.
	Rename bool         `json:"rename,omitempty"`
	Facts  policy.Facts `json:"facts"`
	Runner bool         `json:"runner,omitempty"`
}

// RedeemRequest passes a signed Application on to the leader.
type RedeemRequest struct {
	Application *policy.Signed `json:"application"`
}

// Welcome makes a node a member.
type Welcome struct {
	Name      string         `json:"name"`
	Admission []byte         `json:"admission"`
	Roster    *policy.Signed `json:"roster"`
}

// ServeJoins passes the requests of nodes that want to join on to the leader.
func (m *Mesh) ServeJoins() {
	transport.ServeGuests(m.Net, joinService, func(ctx context.Context, _ transport.ID, req RedeemRequest) (Welcome, error) {
		welcome, err := Ask(ctx, m, Redeem, req)
		return welcome, ToWire(err)
	})
}

// Join redeems the token for the node with the given key. It can be repeated.
func Join(ctx context.Context, key ed25519.PrivateKey, token Token, app Application) (Welcome, error) {
	app.Node = policy.NodeID(transport.IDOf(datadir.Public(key)))
	signed, err := policy.Sign(token.Key, policy.KindJoin, app)
	if err != nil {
		return Welcome{}, err
	}
	return Visit[Welcome](ctx, key, token, joinService, RedeemRequest{signed})
}

// Visit makes a call, which must be safe to repeat, to the mesh of a token as one who is no member.
func Visit[Resp, Req any](ctx context.Context, key ed25519.PrivateKey, token Token, service string, req Req) (Resp, error) {
	wait, cancel := context.WithTimeout(ctx, joinWait)
	defer cancel()
	at := policy.Note(strings.Join(token.Addrs, ", "))
	for {
		resp, err := transport.CallAsGuest[Req, Resp](wait, key, token.Mesh, token.Addrs, service, req)
		switch err = FromWire(err); {
		case Answered(err) || ctx.Err() != nil:
			return resp, err
		case errors.Is(err, transport.ErrForeignMesh):
			return resp, policy.Refuse(policy.Forbidden, "the invite is for another mesh than the one that answers at %s", at).
				Hint("cloopd invite, on a voter of the mesh that you want to join")
		case !host.Sleep(wait, 100*time.Millisecond):
			return resp, policy.Refuse(policy.Unavailable, "no node of the mesh answers at %s: %v", at, err).
				Hint("check that one is running and can be reached from here, or give it --advertise and invite again")
		}
	}
}
