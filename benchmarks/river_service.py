"""The peer for HTTP: River's forest behind FastAPI, as people write it."""

from datetime import datetime
from typing import Any

from fastapi import FastAPI
from river import forest

app = FastAPI()
model = forest.ARFClassifier(seed=1)


def _record(event: dict[str, Any]) -> dict[str, Any]:
    if "time" in event:
        moment = datetime.fromisoformat(event.pop("time"))
        event |= {"hour": moment.hour, "weekday": moment.weekday()}
    probabilities = model.predict_proba_one(event)
    return {
        "prediction": max(probabilities, key=probabilities.get, default=None),
        "probabilities": probabilities,
    }


@app.post("/predict")
async def predict(body: dict[str, Any] | list[dict[str, Any]]) -> Any:
    return list(map(_record, body)) if isinstance(body, list) else _record(body)


@app.post("/learn")
async def learn(body: list[dict[str, Any]]) -> Any:
    global model
    if nominal := [
        name for name, value in body[0].items() if type(value) is str and name != "time"
    ]:
        model = forest.ARFClassifier(seed=1, nominal_attributes=nominal)  # which is much slower
    records = []
    for event in body:
        label = event.pop("label")
        records.append(_record(event))
        model.learn_one(event, label)
    return records
