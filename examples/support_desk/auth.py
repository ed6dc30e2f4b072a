"""Who is calling, from a signed token. Replace `caller` with your own sign-in, and keep the two checks."""

import os
from dataclasses import dataclass
from typing import Annotated

import jwt
from fastapi import Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

SECRET = os.environ.get("DESK_JWT_SECRET", "")
if len(SECRET) < 32:
    raise SystemExit("Set DESK_JWT_SECRET to at least 32 random characters.")


@dataclass(frozen=True)
class Caller:
    id: str
    is_staff: bool


async def caller(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> Caller:
    try:
        claims = jwt.decode(bearer.credentials, SECRET, algorithms=["HS256"], options={"require": ["sub", "exp"]})
    except jwt.InvalidTokenError:
        raise HTTPException(401, "The token is not valid.", {"WWW-Authenticate": "Bearer"}) from None
    return Caller(claims["sub"], claims.get("role") == "staff")


async def staff(who: Annotated[Caller, Depends(caller)]) -> Caller:
    if not who.is_staff:
        raise HTTPException(403, "Only staff may do this.")
    return who


async def owner_or_staff(customer: str, who: Annotated[Caller, Depends(caller)]) -> None:
    if who.id != customer and not who.is_staff:
        raise HTTPException(403, "This is another customer's thread.")
